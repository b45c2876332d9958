# Read by CTest, not by CMake. Adds <run>.<case> for each case of a harness program.
function(add_cases program runs driver)
  execute_process(COMMAND "${program}" --list
    OUTPUT_VARIABLE listing RESULT_VARIABLE status ERROR_QUIET TIMEOUT 60)
  if(NOT status EQUAL 0)
    # The same command, as a test, fails and shows why.
    add_test(list_cases "${program}" --list)
    set_tests_properties(list_cases PROPERTIES TIMEOUT 60)
    return()
  endif()
  string(REGEX MATCHALL "[^\n]+" cases "${listing}")
  foreach(run IN LISTS runs)
    string(REGEX MATCH "^([a-z]+)-?(.*)$" run "${run}")
    set(backend "${CMAKE_MATCH_1}")
    set(environment "RAWBUF_CUDA_DRIVER=${driver};FAKE_CUDA_SCHEDULE=${CMAKE_MATCH_2}")
    foreach(case IN LISTS cases)
      add_test(${run}.${case} "${program}" ${backend} ${case})
      set_tests_properties(${run}.${case}
        PROPERTIES TIMEOUT 60 SKIP_RETURN_CODE 77 ENVIRONMENT "${environment}")
    endforeach()
  endforeach()
endfunction()
