# Read by CTest, not by CMake. Adds <backend>.<case> for each case of a harness program.
function(add_cases program backends)
  execute_process(COMMAND "${program}" --list
    OUTPUT_VARIABLE listing RESULT_VARIABLE status ERROR_QUIET TIMEOUT 60)
  if(NOT status EQUAL 0)
    # The same command, as a test, fails and shows why.
    add_test(list_cases "${program}" --list)
    set_tests_properties(list_cases PROPERTIES TIMEOUT 60)
    return()
  endif()
  string(REGEX MATCHALL "[^\n]+" cases "${listing}")
  foreach(backend IN LISTS backends)
    foreach(case IN LISTS cases)
      add_test(${backend}.${case} "${program}" ${backend} ${case})
      set_tests_properties(${backend}.${case} PROPERTIES TIMEOUT 60 SKIP_RETURN_CODE 77)
    endforeach()
  endforeach()
endfunction()
