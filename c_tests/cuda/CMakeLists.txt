# The programs of the hardware check. They also run here, on the fake driver.
add_custom_target(fetch_cuda_headers
  COMMAND bash -c "source scripts/env.sh && ensure_cuda_tools"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" VERBATIM)

add_library(cuda_driver STATIC driver.c)
target_include_directories(cuda_driver SYSTEM PUBLIC
  "${PROJECT_SOURCE_DIR}/target/cuda/nvidia/cu13/include")
target_include_directories(cuda_driver PUBLIC ..)
target_link_libraries(cuda_driver PUBLIC ${CMAKE_DL_LIBS})
# It makes and checks gigabytes of noise.
target_compile_options(cuda_driver PRIVATE -O2)
add_dependencies(cuda_driver fetch_cuda_headers)

file(GLOB contract_sources CONFIGURE_DEPENDS contract_*.c)
add_executable(cuda_contract ${contract_sources})
target_link_libraries(cuda_contract PRIVATE cuda_driver harness)

foreach(program bench handover)
  add_program(cuda_${program} ${program}.c)
  target_link_libraries(cuda_${program} PRIVATE cuda_driver)
endforeach()

# These have no cases, and take only the harness's checks.
add_library(cuda_checks OBJECT ../harness.c)
target_compile_definitions(cuda_checks PRIVATE main=unused_main)
add_executable(one_context one_context.c)
target_link_libraries(one_context PRIVATE cuda_driver cuda_checks)
add_library(planted MODULE planted.c)
target_link_libraries(planted PRIVATE cuda_driver cuda_checks upstream_headers)

function(add_test_on_fake name program setting)
  add_test(NAME ${name} COMMAND ${program} cuda)
  set_tests_properties(${name} PROPERTIES TIMEOUT 120
    ENVIRONMENT "RAWBUF_CUDA_DRIVER=${fake_cuda};${setting}")
endfunction()

foreach(program cuda_contract cuda_handover)
  add_test_on_fake(${program}.eager ${program} FAKE_CUDA_SCHEDULE=eager)
  add_test_on_fake(${program}.late ${program} FAKE_CUDA_SCHEDULE=late)
  add_test_on_fake(${program}.random ${program} FAKE_CUDA_SCHEDULE=random:1)
endforeach()
add_test_on_fake(cuda_contract.driver-12.8 cuda_contract FAKE_CUDA_VERSION=12080)
add_test_on_fake(cuda_bench.rehearsal cuda_bench GPU_CHECK_REHEARSAL=1)
