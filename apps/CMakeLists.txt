# Nearly all of a short command's time goes to loading shared libraries. So bin/tidegate links libc
# alone, and hands whatever needs more to a full program built from the same sources.

add_compile_definitions(_XOPEN_SOURCE=700)
add_subdirectory(common)
add_subdirectory(policy)
add_subdirectory(replay)
add_subdirectory(server)

set(shell_sources
    cli/main.c cli/default_store.c cli/report.c cli/target.c cli/wait.c
    cli/acquire.c cli/pace.c cli/pause.c cli/peek.c cli/reset.c cli/run.c cli/stats.c)

add_executable(tidegate_full ${shell_sources}
               cli/full.c cli/configured.c cli/check_config.c cli/replay.c cli/serve.c)
target_link_libraries(tidegate_full PRIVATE
                      tidegate_replay tidegate_server tidegate_policy tidegate_common tidegate_static)
set_target_properties(tidegate_full PROPERTIES OUTPUT_NAME tidegate)

# POSIX gives a program no way to find its own file, so there the full program stands alone.
if(TIDEGATE_PORTABLE)
  set_target_properties(tidegate_full PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
  add_custom_target(tidegate_command DEPENDS tidegate_full)
  return()
endif()

file(RELATIVE_PATH bin_to_full
     ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/tidegate)
set_target_properties(tidegate_full PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${bin_to_full})

add_executable(tidegate_command ${shell_sources} cli/lean.c)
target_link_libraries(tidegate_command PRIVATE tidegate_common tidegate_lean)
target_compile_definitions(tidegate_command PRIVATE FULL_PROGRAM="${bin_to_full}/tidegate")
set_target_properties(tidegate_command PROPERTIES
                      OUTPUT_NAME tidegate RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(tidegate_command tidegate_full)
