# The conformance suite runs once for each of these: a back end, and how the fake CUDA driver
# orders its work.
set(runs cpu cuda-eager cuda-late cuda-random:1)
set(fake_cuda "${cargo_target_dir}/release/libfake_cuda.so")
set(here "${CMAKE_CURRENT_SOURCE_DIR}")

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
# Warnings in an imported target's headers are hidden by default, but these headers are ours.
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-g -Wall -Wextra -Werror)
find_package(Threads REQUIRED)

# Link upstream_headers to include "xla/pjrt/c/pjrt_c_api.h", "dlpack/dlpack.h" and the like.
set(upstream "${PROJECT_SOURCE_DIR}/target/upstream")
set(dlpack "${PROJECT_SOURCE_DIR}/target/dlpack/tvm_ffi/include")
# Both commands may install the tools, which must not happen twice at once.
add_custom_target(fetch_upstream_headers ALL
  COMMAND "${PROJECT_SOURCE_DIR}/scripts/upstream.sh"
  COMMAND bash -c "source scripts/env.sh && ensure_dlpack"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" VERBATIM)
add_library(upstream_headers INTERFACE)
target_include_directories(upstream_headers SYSTEM INTERFACE "${upstream}" "${dlpack}")
add_dependencies(upstream_headers fetch_upstream_headers)

add_library(harness OBJECT harness.c)
target_include_directories(harness PUBLIC .)

add_executable(harness_cases harness_test/cases.c)
target_link_libraries(harness_cases PRIVATE harness)

# The helpers of every program. Each takes only the files that it uses.
set(helpers conformance/fixture.c conformance/pjrt_fixture.c conformance/pjrt_foreign.c
  conformance/sources.c conformance/xla_calls.c process/workload.c)
add_library(fixtures STATIC ${helpers})
target_include_directories(fixtures PUBLIC . conformance process "${PROJECT_SOURCE_DIR}/include")
target_link_libraries(fixtures PUBLIC upstream_headers Threads::Threads ${CMAKE_DL_LIBS} m)

# A program of the harness, from the other arguments, that links the library.
function(add_program name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE harness fixtures rawbuf::rawbuf)
endfunction()

# Each case of a program becomes a test for each of the runs that follow. CTest asks the program for
# its cases each time that it starts.
function(discover_cases program)
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${program}_cases.cmake")
  file(GENERATE OUTPUT "${script}" CONTENT "include([[${here}/add_cases.cmake]])
    add_cases([[$<TARGET_FILE:${program}>]] [[${ARGN}]] [[${fake_cuda}]])")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}")
endfunction()

# Such a test runs only under `ctest -C Valgrind`. Memory that is "possibly lost" is no error: the
# library's threads and pools outlive main, and Rust points into the middle of its blocks.
function(add_valgrind_test name)
  add_test(NAME valgrind_${name} CONFIGURATIONS Valgrind
    COMMAND valgrind --quiet --error-exitcode=99 --fair-sched=yes ${ARGN})
  set_tests_properties(valgrind_${name} PROPERTIES LABELS valgrind TIMEOUT 900)
endfunction()
set(finding_leaks
  --leak-check=full --show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect)

file(GLOB conformance_sources CONFIGURE_DEPENDS RELATIVE "${here}" conformance/*.c)
list(REMOVE_ITEM conformance_sources ${helpers})
add_library(conformance_cases OBJECT ${conformance_sources})
target_link_libraries(conformance_cases PRIVATE fixtures)
# As a program, and as a module that the hardware check loads once for each case.
add_program(conformance $<TARGET_OBJECTS:conformance_cases>)
add_library(conformance_module MODULE $<TARGET_OBJECTS:conformance_cases>)
target_link_libraries(conformance_module PRIVATE harness fixtures rawbuf::rawbuf -Wl,-Bsymbolic)
foreach(shard RANGE 3)
  add_valgrind_test(conformance_${shard} ${finding_leaks} $<TARGET_FILE:conformance> cpu ${shard}/4)
endforeach()

# These test the library's place in a process: loading, unloading, fork, exit and threads.
add_library(factory_module MODULE process/factory_module.c)
target_link_libraries(factory_module PRIVATE rawbuf::rawbuf)
add_executable(dlopen process/dlopen.c conformance/fixture.c)
target_link_libraries(dlopen PRIVATE harness fixtures)
target_compile_definitions(dlopen PRIVATE LOADS_LIBRARY_ITSELF
  LIBRARY_PATH="$<TARGET_FILE:rawbuf::rawbuf>" MODULE_PATH="$<TARGET_FILE:factory_module>")
add_dependencies(dlopen factory_module)
foreach(program fork linked_factories thread_starts under_load)
  add_program(${program} process/${program}.c)
endforeach()

# These leak by design: a forked child releases nothing, and an exit leaves work behind.
foreach(program dlopen fork linked_factories thread_starts under_load)
  add_valgrind_test(${program} $<TARGET_FILE:${program}> cpu)
endforeach()

foreach(program conformance dlopen fork linked_factories under_load)
  discover_cases(${program} ${runs})
endforeach()
discover_cases(thread_starts cpu cuda-late)

foreach(folder cpp cuda entry_points install samples size)
  add_subdirectory(${folder})
endforeach()

add_test(NAME harness COMMAND "${here}/harness_test/check.sh" $<TARGET_FILE:harness_cases>)
add_test(NAME library_linkage COMMAND "${here}/library/linkage.sh" $<TARGET_FILE:rawbuf::rawbuf>)
add_test(NAME headers_stand_alone COMMAND "${here}/library/headers.sh"
  "${PROJECT_SOURCE_DIR}/include" "${CMAKE_C_COMPILER}" "${CMAKE_CXX_COMPILER}")
add_test(NAME xla_mapping_names_exist COMMAND "${here}/library/mapping.sh"
  "${PROJECT_SOURCE_DIR}/docs/xla-mapping.md" "${PROJECT_SOURCE_DIR}/include/rawbuf.h"
  $<TARGET_FILE:conformance> $<TARGET_FILE:dlopen> $<TARGET_FILE:linked_factories>)
set_tests_properties(harness library_linkage headers_stand_alone xla_mapping_names_exist
  PROPERTIES TIMEOUT 60)

function(add_layout_test interface headers)
  add_test(NAME ${interface}_layout
    COMMAND "${here}/layout/check.sh" "${CARGO}" "${CMAKE_C_COMPILER}" ${interface} "${headers}"
    WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
  set_tests_properties(${interface}_layout PROPERTIES
    ENVIRONMENT "CARGO_TARGET_DIR=${cargo_target_dir}" TIMEOUT 600)
endfunction()

add_layout_test(pjrt "${upstream}")
add_layout_test(xla_ffi "${upstream}")
add_layout_test(dlpack "${dlpack}")
