# Each release has a directory with its header and its programs, which never change.
foreach(release 0.1)
  # As its users built it, and as they would build it today.
  add_executable(built_on_${release} ${release}/program.c)
  target_include_directories(built_on_${release} BEFORE PRIVATE ${release})
  add_executable(rebuilt_from_${release} ${release}/program.c)
  add_executable(pjrt_slots_of_${release} ${release}/pjrt_slots.c)
  target_link_libraries(pjrt_slots_of_${release} PRIVATE xla_headers)

  foreach(program built_on_${release} rebuilt_from_${release} pjrt_slots_of_${release})
    target_link_libraries(${program} PRIVATE rawbuf::rawbuf)
    add_test(NAME compatibility.${program} COMMAND ${program})
    set_tests_properties(compatibility.${program} PROPERTIES TIMEOUT 60)
  endforeach()
endforeach()
