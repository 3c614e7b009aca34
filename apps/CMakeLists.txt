# Nearly all of a short command's time goes to loading shared libraries, so one main makes three
# programs. The first hands over to the others:
#   tidegate_command  bin/tidegate, which links libc alone
#   tidegate_full     adds Redis, configuration files and replay
#   tidegate_whole    adds serve, whose HTTP library loads a dozen more

add_compile_definitions(_XOPEN_SOURCE=700)
add_subdirectory(common)
add_subdirectory(policy)
add_subdirectory(replay)
add_subdirectory(server)

add_library(tidegate_shell OBJECT
            cli/main.c cli/default_store.c cli/report.c cli/target.c cli/wait.c
            cli/acquire.c cli/pace.c cli/pause.c cli/peek.c cli/reset.c cli/run.c cli/stats.c)
target_link_libraries(tidegate_shell PUBLIC tidegate_common)

add_library(tidegate_extras OBJECT cli/full.c cli/configured.c cli/check_config.c cli/replay.c)
target_link_libraries(tidegate_extras PUBLIC
                      tidegate_replay tidegate_policy tidegate_common tidegate_static)

function(add_program target directory name source)
  add_executable(${target} ${source})
  target_link_libraries(${target} PRIVATE tidegate_shell ${ARGN})
  set_target_properties(${target} PROPERTIES
                        OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${directory})
endfunction()

# POSIX gives a program no way to find its own file, so there the command is the whole program.
if(TIDEGATE_PORTABLE)
  add_program(tidegate_command bin tidegate cli/serve.c tidegate_extras tidegate_server)
  return()
endif()

file(RELATIVE_PATH others ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/tidegate)
add_program(tidegate_whole bin/${others} tidegate-serve cli/serve.c tidegate_extras tidegate_server)
add_program(tidegate_full bin/${others} tidegate cli/without_serve.c tidegate_extras)
add_program(tidegate_command bin tidegate cli/lean.c tidegate_common tidegate_lean)
target_compile_definitions(tidegate_command PRIVATE OTHER_PROGRAMS="${others}")
add_dependencies(tidegate_command tidegate_full tidegate_whole)
