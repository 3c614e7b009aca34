if(TIDEGATE_PORTABLE)
  return()
endif()

tidegate_test_program(test_failure test_failure.c faults.c)
target_link_libraries(test_failure PRIVATE shared_test_support)
add_test(NAME failure COMMAND test_failure)
set_tests_properties(failure PROPERTIES TIMEOUT 300)

# The linker sends the library's calls to each wrapper that faults.c defines.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS faults.c)
file(READ faults.c source)
string(REGEX MATCHALL "\n(WRAP|FALLIBLE)\\([a-z_]+" wrappers "${source}")
list(TRANSFORM wrappers REPLACE ".*\\(" "LINKER:--wrap=")
target_link_options(test_failure PRIVATE ${wrappers})
if(TIDEGATE_REDIS)
  # It needs a server, so pytest runs it.
  tidegate_test_program(transport_failure transport.c faults.c)
  target_link_options(transport_failure PRIVATE ${wrappers})
endif()
if(TIDEGATE_SANITIZE)
  # A sanitizer's own start-up passes through the wrappers, before it can check them.
  set_source_files_properties(faults.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
endif()
