add_executable(entry_points sweep.c scene.c table_calls.c pjrt_scene.c pjrt_calls.c vtable_calls.c
  ../conformance/fixture.c ../conformance/pjrt_fixture.c ../conformance/pjrt_foreign.c)
target_include_directories(entry_points PRIVATE ../conformance)
target_link_libraries(entry_points PRIVATE
  harness rawbuf::rawbuf dlpack_header xla_headers Threads::Threads ${CMAKE_DL_LIBS})

# These load NIXL, which scripts/test.sh installs, and which Valgrind need not judge.
add_executable(peer_entry_points sweep.c scene.c peer_calls.c ../conformance/fixture.c)
target_include_directories(peer_entry_points PRIVATE ../conformance)
target_link_libraries(peer_entry_points PRIVATE
  harness rawbuf::rawbuf dlpack_header xla_headers Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(peer_entry_points PRIVATE
  NIXL="${PROJECT_SOURCE_DIR}/target/nixl/.nixl_cu12.mesonpy.libs/libnixl_capi.so")

set(discovery "${CMAKE_CURRENT_BINARY_DIR}/cases.cmake")
file(GENERATE OUTPUT "${discovery}" CONTENT "
  include([[${CMAKE_CURRENT_SOURCE_DIR}/../add_cases.cmake]])
  add_cases([[$<TARGET_FILE:entry_points>]] [[cpu;cuda-late]] [[${fake_cuda}]])
  add_cases([[$<TARGET_FILE:peer_entry_points>]] [[cpu]] [[${fake_cuda}]])
")
set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${discovery}")

# The sweep sees a leak of device memory itself, and this sees one of the heap.
add_test(NAME valgrind_entry_points CONFIGURATIONS Valgrind
  COMMAND valgrind --quiet --error-exitcode=99 --fair-sched=yes --leak-check=full
    --show-leak-kinds=definite,indirect --errors-for-leak-kinds=definite,indirect
    $<TARGET_FILE:entry_points> cpu)
set_tests_properties(valgrind_entry_points PROPERTIES LABELS valgrind TIMEOUT 900)
