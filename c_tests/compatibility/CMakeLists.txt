function(add_frozen_program name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE rawbuf::rawbuf)
  add_test(NAME compatibility.${name} COMMAND ${name})
  set_tests_properties(compatibility.${name} PROPERTIES TIMEOUT 60)
endfunction()

# Each release has a directory with its headers and its programs, which never change.
foreach(release 0.1 0.2)
  # As its users built it, and as they would build it today.
  add_frozen_program(built_on_${release} ${release}/program.c)
  add_frozen_program(cpp_built_on_${release} ${release}/program.cc)
  target_include_directories(built_on_${release} BEFORE PRIVATE ${release})
  target_include_directories(cpp_built_on_${release} BEFORE PRIVATE ${release})
  add_frozen_program(rebuilt_from_${release} ${release}/program.c)
  add_frozen_program(cpp_rebuilt_from_${release} ${release}/program.cc)
endforeach()

# No later release has implemented more of PJRT.
add_frozen_program(pjrt_slots_of_0.1 0.1/pjrt_slots.c)
target_link_libraries(pjrt_slots_of_0.1 PRIVATE xla_headers)
