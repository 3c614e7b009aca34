# Lua 5.1 has no constants, and allocates each local that a function uses on every run of a script.
# So a line such as `local TAKE, REFUND = 2, 4` is taken out, and its numbers replace its names.
function(inline_constants variable)
  set(script "${${variable}}")
  string(REGEX MATCHALL "\nlocal [A-Z_, ]+ = [-0-9][^\n]*" lines "${script}")
  foreach(line IN LISTS lines)
    string(REPLACE "${line}" "" script "${script}")
    string(REPLACE ", " ";" line "${line}")
    string(REGEX MATCH "local (.+) = (.+)" line "${line}")
    set(names "${CMAKE_MATCH_1}")
    set(values "${CMAKE_MATCH_2}")
    foreach(name value IN ZIP_LISTS names values)
      string(REGEX REPLACE "([^A-Z_'])${name}([^A-Z_'])" "\\1(${value})\\2" script "${script}")
    endforeach()
  endforeach()
  set(${variable} "${script}" PARENT_SCOPE)
endfunction()

# Each script is compiled in, with the SHA-1 by which Redis knows it.
function(add_script name)
  foreach(part ${ARGN})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS lua/${part}.lua)
    file(READ lua/${part}.lua text)
    string(APPEND script "${text}")
  endforeach()
  string(REGEX REPLACE "--[^\n]*" "" script "${script}")
  string(REGEX REPLACE "\n[ \n]+" "\n" script "${script}")
  inline_constants(script)
  string(SHA1 script_sha1 "${script}")
  string(HEX "${script}" script_hex)
  string(REGEX REPLACE ".." "0x\\0," script_bytes "${script_hex}")
  configure_file(protocol/script_text.h.in ${name}_text.h @ONLY)
endfunction()
add_script(script common window rolling quota run bucket cap ban call change)
add_script(notes notes)
add_script(inspect inspect)

target_sources(tidegate_objects PRIVATE
  call.c denial_cache.c exchange.c probe.c store.c sweep.c
  notes/block_cache.c notes/outbox.c notes/exchange.c
  outage/fallback.c outage/journal.c
  protocol/arguments.c protocol/blake2b.c protocol/keys.c protocol/resp.c protocol/script.c
  topology/location.c topology/servers.c topology/settings.c)
target_include_directories(tidegate_objects PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_library(tidegate_no_transport OBJECT transport/absent.c)
target_link_libraries(tidegate_no_transport PRIVATE tidegate_internal)
target_sources(tidegate_lean PRIVATE $<TARGET_OBJECTS:tidegate_no_transport>)

if(NOT TIDEGATE_REDIS)
  foreach(library tidegate tidegate_static)
    target_sources(${library} PRIVATE $<TARGET_OBJECTS:tidegate_no_transport>)
  endforeach()
  return()
endif()

find_package(OpenSSL 3 REQUIRED)
find_path(HIREDIS_INCLUDE_DIR hiredis/hiredis.h REQUIRED)
find_library(HIREDIS_LIBRARY hiredis REQUIRED)
find_path(CARES_INCLUDE_DIR ares.h REQUIRED)
find_library(CARES_LIBRARY cares REQUIRED)

add_library(tidegate_transport OBJECT
  transport/blocking.c transport/connection.c transport/pipeline.c
  transport/resolver.c transport/stream.c transport/transport.c)
target_include_directories(tidegate_transport SYSTEM PRIVATE ${HIREDIS_INCLUDE_DIR} ${CARES_INCLUDE_DIR})
target_link_libraries(tidegate_transport PRIVATE tidegate_internal OpenSSL::SSL)
foreach(library tidegate tidegate_static)
  target_sources(${library} PRIVATE $<TARGET_OBJECTS:tidegate_transport>)
  target_link_libraries(${library} PRIVATE ${HIREDIS_LIBRARY} ${CARES_LIBRARY} ${OPENSSL_LIBRARIES})
endforeach()
