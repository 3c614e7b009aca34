if(TIDEGATE_PORTABLE)
  return()
endif()

# Also used by the crash and failure tests.
add_library(shared_test_support STATIC
            ../../support/children.c ../../support/sandbox.c ../../support/store_files.c)
target_include_directories(shared_test_support PRIVATE ../..)
target_compile_definitions(shared_test_support
                           PRIVATE TESTS_DIRECTORY="${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(shared_test_support PRIVATE tidegate_internal tidegate_static
                      PkgConfig::CMOCKA)

foreach(topic clocks files privacy processes restarts stalls upgrade)
  tidegate_test_program(test_shared_${topic} test_${topic}.c)
  target_link_libraries(test_shared_${topic} PRIVATE shared_test_support)
  add_test(NAME shared_${topic} COMMAND test_shared_${topic})
  set_tests_properties(shared_${topic} PROPERTIES TIMEOUT 300)
endforeach()

target_link_options(test_shared_clocks PRIVATE LINKER:--wrap=clock_gettime)

foreach(parser address rule store_file url zone)
  tidegate_fuzzer(${parser} tidegate_internal tidegate_lean)
endforeach()
target_compile_definitions(fuzz_store_file PRIVATE TESTS_DIRECTORY="${PROJECT_SOURCE_DIR}/tests")
