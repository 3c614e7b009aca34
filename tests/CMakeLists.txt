pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

# A cmocka program. Its sources may include "support/..." and the library's own headers.
function(tidegate_test_program name)
  add_executable(${name} ${ARGN})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(${name} PRIVATE TESTS_DIRECTORY="${PROJECT_SOURCE_DIR}/tests")
  target_link_libraries(${name} PRIVATE tidegate_internal tidegate_static PkgConfig::CMOCKA)
endfunction()

# With Clang and AddressSanitizer, builds fuzz/fuzz_NAME.c and runs it briefly from a fixed seed.
# Elsewhere it is only compiled, so that warnings and clang-tidy still cover it.
function(tidegate_fuzzer name)
  set(source ${PROJECT_SOURCE_DIR}/tests/fuzz/fuzz_${name}.c)
  if(TIDEGATE_FUZZ)
    add_executable(fuzz_${name} ${source})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    add_test(NAME fuzz_${name}
             COMMAND ${PROJECT_SOURCE_DIR}/tests/fuzz/run.sh $<TARGET_FILE:fuzz_${name}> -seed=1
                     -runs=20000 -max_total_time=5)
  else()
    add_library(fuzz_${name} OBJECT ${source})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
endfunction()

file(GLOB areas CONFIGURE_DEPENDS */*/CMakeLists.txt)
foreach(area ${areas})
  cmake_path(GET area PARENT_PATH directory)
  add_subdirectory(${directory})
endforeach()
