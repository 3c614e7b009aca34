pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson>=2.11)

add_library(tidegate_admin STATIC
  block_lists.c blocks.c clients.c keys.c lists.c notes.c)
target_compile_definitions(tidegate_admin PRIVATE _GNU_SOURCE)
target_link_libraries(tidegate_admin PUBLIC tidegate_common PkgConfig::JANSSON)
target_include_directories(tidegate_admin PUBLIC ..)
