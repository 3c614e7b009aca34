if(TIDEGATE_PORTABLE)
  return()
endif()

tidegate_test_program(test_crash_random test_random.c)
set(topics random)

# The writer is stepped through one instruction at a time, which sanitizers would make a hundred
# times slower. What a death leaves behind is still met under them, by the random kills.
if(NOT TIDEGATE_SANITIZE)
  add_executable(crash_writer writer.c)
  target_link_libraries(crash_writer PRIVATE tidegate_internal tidegate_lean)
  target_link_options(crash_writer PRIVATE LINKER:-z,now)
  tidegate_test_program(test_crash_steps test_steps.c tracer.c)
  target_compile_definitions(test_crash_steps PRIVATE WRITER="$<TARGET_FILE:crash_writer>")
  add_dependencies(test_crash_steps crash_writer)
  list(APPEND topics steps)
endif()

foreach(topic ${topics})
  target_link_libraries(test_crash_${topic} PRIVATE shared_test_support)
  add_test(NAME crash_${topic} COMMAND test_crash_${topic})
  set_tests_properties(crash_${topic} PROPERTIES TIMEOUT 300)
endforeach()
