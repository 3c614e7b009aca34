# Names no library of its own, so that each program can choose the lean or the full one.
add_library(tidegate_common STATIC
  format.c keys.c message.c options.c store.c)
target_include_directories(tidegate_common PUBLIC ${PROJECT_SOURCE_DIR}/libs
                                                  ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tidegate_common PUBLIC Threads::Threads)
target_compile_definitions(tidegate_common PRIVATE _XOPEN_SOURCE=700)
