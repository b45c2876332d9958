# The programs of the hardware check. They also run here, on the fake driver.
add_custom_target(fetch_cuda_headers
  COMMAND bash -c "source scripts/env.sh && ensure_cuda_tools"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" VERBATIM)

add_library(cuda_driver STATIC driver.c)
target_include_directories(cuda_driver SYSTEM PUBLIC
  "${PROJECT_SOURCE_DIR}/target/cuda/nvidia/cu13/include")
target_include_directories(cuda_driver PRIVATE ..)
target_link_libraries(cuda_driver PUBLIC ${CMAKE_DL_LIBS})
# It makes and checks gigabytes of noise.
target_compile_options(cuda_driver PRIVATE -O2)
add_dependencies(cuda_driver fetch_cuda_headers)

file(GLOB contract_sources CONFIGURE_DEPENDS contract_*.c)
add_executable(cuda_contract ${contract_sources})
target_link_libraries(cuda_contract PRIVATE cuda_driver harness)

add_executable(cuda_bench bench.c ../conformance/fixture.c)
target_include_directories(cuda_bench PRIVATE ../conformance)
target_link_libraries(cuda_bench PRIVATE cuda_driver harness rawbuf::rawbuf Threads::Threads)

add_executable(cuda_handover handover.c
  ../conformance/fixture.c ../conformance/second_copy.c ../conformance/sources.c)
target_include_directories(cuda_handover PRIVATE ../conformance)
target_link_libraries(cuda_handover PRIVATE
  cuda_driver dlpack_header harness rawbuf::rawbuf xla_headers Threads::Threads)

# These have no cases, and take only the harness's checks.
add_library(cuda_checks OBJECT ../harness.c)
target_compile_definitions(cuda_checks PRIVATE main=unused_main)
add_executable(one_context one_context.c)
add_library(planted MODULE planted.c)
target_link_libraries(planted PRIVATE xla_headers)
foreach(program one_context planted)
  target_include_directories(${program} PRIVATE ..)
  target_link_libraries(${program} PRIVATE cuda_driver cuda_checks)
endforeach()

function(add_test_on_fake name program setting)
  add_test(NAME ${name} COMMAND ${program} cuda)
  set_tests_properties(${name} PROPERTIES TIMEOUT 120
    ENVIRONMENT "RAWBUF_CUDA_DRIVER=${cargo_target_dir}/release/libfake_cuda.so;${setting}")
endfunction()

add_test_on_fake(cuda_contract.eager cuda_contract FAKE_CUDA_SCHEDULE=eager)
add_test_on_fake(cuda_contract.late cuda_contract FAKE_CUDA_SCHEDULE=late)
add_test_on_fake(cuda_contract.random cuda_contract FAKE_CUDA_SCHEDULE=random:1)
add_test_on_fake(cuda_contract.driver-12.8 cuda_contract FAKE_CUDA_VERSION=12080)
add_test_on_fake(cuda_bench.rehearsal cuda_bench GPU_CHECK_REHEARSAL=1)
add_test_on_fake(cuda_handover.eager cuda_handover FAKE_CUDA_SCHEDULE=eager)
add_test_on_fake(cuda_handover.late cuda_handover FAKE_CUDA_SCHEDULE=late)
add_test_on_fake(cuda_handover.random cuda_handover FAKE_CUDA_SCHEDULE=random:1)
