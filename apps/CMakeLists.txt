# Nearly all of a short command's time goes to loading shared libraries, so one main makes two
# programs. The first hands over to the second:
#   tidegate_command  bin/tidegate, which links libc alone
#   tidegate_full     adds Redis, configuration files, replay, serve and an operator's commands

add_compile_definitions(_XOPEN_SOURCE=700)
add_subdirectory(common)
add_subdirectory(admin)
add_subdirectory(policy)
add_subdirectory(envoy)
add_subdirectory(replay)
add_subdirectory(server)

add_library(tidegate_shell OBJECT
            cli/main.c cli/child.c cli/report.c cli/store.c cli/target.c cli/wait.c
            cli/acquire.c cli/adjust.c cli/pace.c cli/pause.c cli/peek.c cli/reset.c cli/run.c
            cli/stats.c)
target_link_libraries(tidegate_shell PUBLIC tidegate_common)

add_executable(tidegate_full
               cli/full.c cli/address_list.c cli/answers.c cli/configured.c cli/table.c
               cli/block.c cli/check_config.c cli/check_envoy.c
               cli/client.c cli/lists.c cli/replay.c cli/serve.c)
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
