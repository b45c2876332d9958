add_library(sweep OBJECT sweep.c scene.c)
target_link_libraries(sweep PRIVATE fixtures)

add_program(entry_points
  table_calls.c pjrt_scene.c pjrt_calls.c vtable_calls.c $<TARGET_OBJECTS:sweep>)
discover_cases(entry_points cpu cuda-late)
# The sweep sees a leak of device memory itself, and this sees one of the heap.
add_valgrind_test(entry_points ${finding_leaks} $<TARGET_FILE:entry_points> cpu)

# These load NIXL, which scripts/test.sh installs, and which Valgrind need not judge.
add_program(peer_entry_points peer_calls.c $<TARGET_OBJECTS:sweep>)
target_compile_definitions(peer_entry_points PRIVATE
  NIXL="${PROJECT_SOURCE_DIR}/target/nixl/.nixl_cu12.mesonpy.libs/libnixl_capi.so")
discover_cases(peer_entry_points cpu)
