# Large inputs. These are too slow for every schedule of the fake driver, and take the allocator or
# the address space for themselves, so they are no part of the conformance suite.
foreach(program chains far_offsets growth memory_cap whole_buffers)
  add_executable(${program} ${program}.c)
  target_include_directories(${program} PRIVATE ../process)
  target_link_libraries(${program} PRIVATE harness fixtures rawbuf::rawbuf)
endforeach()
add_library(inputs OBJECT inputs.c)
target_link_libraries(inputs PRIVATE fixtures)
target_link_libraries(growth PRIVATE inputs)
target_link_libraries(memory_cap PRIVATE inputs)
target_compile_options(whole_buffers PRIVATE -O2)

set(discovery "${CMAKE_CURRENT_BINARY_DIR}/cases.cmake")
file(GENERATE OUTPUT "${discovery}" CONTENT "
  include([[${CMAKE_CURRENT_SOURCE_DIR}/../add_cases.cmake]])
  add_cases([[$<TARGET_FILE:chains>]] cpu [[${fake_cuda}]])
  add_cases([[$<TARGET_FILE:far_offsets>]] [[cpu;cuda-late]] [[${fake_cuda}]])
  add_cases([[$<TARGET_FILE:memory_cap>]] [[cpu;cuda-late]] [[${fake_cuda}]])
")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${discovery}")

add_test(NAME growth CONFIGURATIONS Valgrind
  COMMAND "${PROJECT_SOURCE_DIR}/target/tools/bin/python" "${CMAKE_CURRENT_SOURCE_DIR}/growth.py"
    $<TARGET_FILE:growth>)
set_tests_properties(growth PROPERTIES LABELS valgrind TIMEOUT 900)

# These run only under `ctest -C Large`, one at a time.
foreach(backend cpu cuda)
  add_test(NAME whole_buffers_${backend} CONFIGURATIONS Large COMMAND whole_buffers ${backend})
  set_tests_properties(whole_buffers_${backend} PROPERTIES LABELS large RUN_SERIAL ON TIMEOUT 3600
    ENVIRONMENT "RAWBUF_CUDA_DRIVER=${fake_cuda};FAKE_CUDA_SCHEDULE=late")
endforeach()
