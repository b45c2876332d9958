# The examples, and the C and C++ samples in the documentation, on each back end.
function(add_test_on_each_back_end name)
  foreach(backend cpu cuda)
    add_test(NAME ${backend}.${name} COMMAND ${ARGN})
    set_tests_properties(${backend}.${name} PROPERTIES TIMEOUT 120
      ENVIRONMENT "RAWBUF_BACKEND=${backend};RAWBUF_CUDA_DRIVER=${fake_cuda}")
  endforeach()
endfunction()

set(check "${CMAKE_CURRENT_SOURCE_DIR}/check.sh"
  "${CMAKE_C_COMPILER}" "${CMAKE_CXX_COMPILER}" $<TARGET_FILE_DIR:rawbuf::rawbuf>)
add_test_on_each_back_end(documentation_samples ${check} README.md "docs/*.md")
add_test_on_each_back_end(examples ${check} "examples/*.c" "examples/*.cc")
