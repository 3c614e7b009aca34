pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)
find_package(ZLIB REQUIRED)
find_path(CSV_INCLUDE_DIR csv.h REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)

# The page's style sheet is compiled in, so that the command needs no file beside it.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS show/page.css)
file(READ show/page.css style HEX)
string(REGEX REPLACE "(..)" "0x\\1," style "${style}")
file(CONFIGURE OUTPUT page_style.h CONTENT "static const unsigned char page_style[] = {${style}};\n")

add_library(tidegate_replay STATIC
  client.c format.c gaps.c holders.c memory.c notes.c progress.c report.c requests.c run.c set.c
  traffic.c
  read/access_log.c read/csv_row.c read/entry.c read/input.c read/json_log.c read/lines.c
  read/times.c read/trace.c
  show/charts.c show/content.c show/decisions.c show/json.c show/page.c show/terminal.c)
target_include_directories(tidegate_replay PRIVATE ${CMAKE_CURRENT_BINARY_DIR} ${CSV_INCLUDE_DIR})
target_link_libraries(tidegate_replay
  PUBLIC tidegate_common tidegate_policy tidegate_static
  PRIVATE PkgConfig::JANSSON ZLIB::ZLIB ${CSV_LIBRARY})
