# Large inputs. These are too slow for every schedule of the fake driver, and take the allocator or
# the address space for themselves, so they are no part of the conformance suite.
add_library(inputs OBJECT inputs.c)
target_link_libraries(inputs PRIVATE fixtures)
add_program(chains chains.c)
add_program(far_offsets far_offsets.c)
add_program(growth growth.c $<TARGET_OBJECTS:inputs>)
add_program(memory_cap memory_cap.c $<TARGET_OBJECTS:inputs>)
add_program(whole_buffers whole_buffers.c)
target_compile_options(whole_buffers PRIVATE -O2)

discover_cases(chains cpu)
discover_cases(far_offsets cpu cuda-late)
discover_cases(memory_cap cpu cuda-late)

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
