pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(YAJL REQUIRED IMPORTED_TARGET yajl libxxhash)
find_package(ZLIB REQUIRED)
find_path(CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)

# The page's style sheet is compiled in, so that the command needs no file beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS show/page.css)
file(READ show/page.css style HEX)
string(REGEX REPLACE "(..)" "0x\\1," style "${style}")
file(CONFIGURE OUTPUT page_style.h CONTENT "static const unsigned char page_style[] = {${style}};\n")

add_library(tidegate_replay STATIC
  client.c containers.c format.c gaps.c notes.c report.c routes.c run.c suggest.c traffic.c
  read/advice.c read/csv.c read/directive.c read/entry.c read/input.c read/json.c read/lines.c
  read/log.c read/options.c read/pattern.c read/presets.c read/record.c read/request.c read/sshd.c
  read/times.c read/values.c
  show/charts.c show/content.c show/decisions.c show/json.c show/page.c show/terminal.c)
target_include_directories(tidegate_replay PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${CSV_INCLUDE_DIR})
target_link_libraries(tidegate_replay
  PUBLIC tidegate_common tidegate_policy tidegate_static
  PRIVATE PkgConfig::JANSSON PkgConfig::YAJL ZLIB::ZLIB ${CSV_LIBRARY})
target_compile_definitions(tidegate_replay PRIVATE _GNU_SOURCE)
target_include_directories(tidegate_replay PUBLIC ..)
