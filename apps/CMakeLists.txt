# Nearly all of a short command's time goes to loading shared libraries, so one main makes two
# programs. The first hands over to the second:
#   tidegate_command  bin/tidegate, which links libc alone
#   tidegate_full     adds Redis, configuration files, replay, serve and an operator's commands

add_compile_definitions(_XOPEN_SOURCE=700)
add_subdirectory(admin)
add_subdirectory(envoy)
add_subdirectory(replay)
add_subdirectory(server)

add_library(tidegate_shell OBJECT
  cli/main.c cli/report.c cli/store.c cli/target.c cli/wait.c
  cli/commands/acquire.c cli/commands/adjust.c cli/commands/pace.c cli/commands/pause.c
  cli/commands/peek.c cli/commands/reset.c cli/commands/run.c cli/commands/stats.c)
target_include_directories(tidegate_shell PUBLIC .)
target_link_libraries(tidegate_shell PUBLIC tidegate_common)

add_executable(tidegate_full
  cli/answers.c cli/client.c cli/configured.c cli/full.c
  cli/commands/block.c cli/commands/check_config.c cli/commands/lists.c cli/commands/replay.c
  cli/commands/serve.c)
target_link_libraries(tidegate_full PRIVATE tidegate_shell tidegate_server tidegate_replay
                      tidegate_admin tidegate_policy tidegate_common tidegate_static)
target_compile_definitions(tidegate_full PRIVATE _DEFAULT_SOURCE _DARWIN_C_SOURCE)
set_target_properties(tidegate_full PROPERTIES OUTPUT_NAME tidegate)

# POSIX gives a program no way to find its own file, so there the command is the full program.
if(TIDEGATE_PORTABLE)
  return()
endif()

file(RELATIVE_PATH rest ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/tidegate)
set_target_properties(tidegate_full PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/${rest})
add_executable(tidegate_command cli/lean.c)
target_link_libraries(tidegate_command PRIVATE tidegate_shell tidegate_common tidegate_lean)
set_target_properties(tidegate_command PROPERTIES OUTPUT_NAME tidegate)
target_compile_definitions(tidegate_command PRIVATE FULL_PROGRAM="${rest}/tidegate")
add_dependencies(tidegate_command tidegate_full)
