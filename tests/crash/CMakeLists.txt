if(TIDEGATE_PORTABLE)
  return()
endif()

# The writer is stepped through one instruction at a time, which sanitizers would make a hundred
# times slower. So in their builds it gets a plain copy of the library.
add_executable(crash_writer writer.c)
target_link_libraries(crash_writer PRIVATE tidegate_internal)
target_link_options(crash_writer PRIVATE LINKER:-z,now)
if(TIDEGATE_SANITIZE)
  get_target_property(sources tidegate_objects SOURCES)
  foreach(source ${sources} redis/transport/absent.c)
    cmake_path(ABSOLUTE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/src)
    target_sources(crash_writer PRIVATE ${source})
  endforeach()
  target_include_directories(crash_writer PRIVATE
                             $<TARGET_PROPERTY:tidegate_objects,INCLUDE_DIRECTORIES>)
  target_compile_options(crash_writer PRIVATE -fno-sanitize=all)
  target_link_options(crash_writer PRIVATE -fno-sanitize=all)
  target_link_libraries(crash_writer PRIVATE Threads::Threads)
else()
  target_link_libraries(crash_writer PRIVATE tidegate_lean)
endif()

tidegate_test_program(test_crash_steps test_steps.c tracer.c)
target_compile_definitions(test_crash_steps PRIVATE WRITER="$<TARGET_FILE:crash_writer>")
add_dependencies(test_crash_steps crash_writer)
tidegate_test_program(test_crash_random test_random.c)

foreach(topic steps random)
  target_link_libraries(test_crash_${topic} PRIVATE shared_test_support)
  add_test(NAME crash_${topic} COMMAND test_crash_${topic})
  set_tests_properties(crash_${topic} PROPERTIES TIMEOUT 300)
endforeach()
