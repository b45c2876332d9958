# A program that is one test. The arguments after its library are options for the compiler.
function(add_cpp_test name source library)
  add_executable(${name} ${source})
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(${name} PRIVATE "${library}")
  target_compile_options(${name} PRIVATE ${ARGN})
  add_test(NAME cpp_${name} COMMAND ${name})
  set_tests_properties(cpp_${name} PROPERTIES TIMEOUT 60)
endfunction()

foreach(mode exceptions no-exceptions)
  add_cpp_test(owners_${mode} owners.cc rawbuf::rawbuf
    -f${mode} -Wpedantic -Wshadow -Wold-style-cast)
endforeach()
add_cpp_test(factory_expressions factory_expressions.cc rawbuf::rawbuf -Wpedantic -Wshadow)
add_cpp_test(later_header loading.cc rawbuf::rawbuf -DLATER_HEADER)
add_cpp_test(from_dlopen loading.cc "${CMAKE_DL_LIBS}" -DRAWBUF_DLOPEN
  -DLIBRARY_PATH="$<TARGET_FILE:rawbuf::rawbuf>")
