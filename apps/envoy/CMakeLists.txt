pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_package(OpenSSL 3 REQUIRED)
find_program(PROTOC_C protoc-c REQUIRED)

add_custom_command(OUTPUT envoy.pb-c.c envoy.pb-c.h DEPENDS envoy.proto
                   COMMAND ${PROTOC_C} --c_out=. -I${CMAKE_CURRENT_SOURCE_DIR} envoy.proto)
set_source_files_properties(envoy.pb-c.c PROPERTIES COMPILE_OPTIONS -w)

# The program that uses this chooses which build of the tidegate library to link.
add_library(tidegate_envoy STATIC
  call.c config.c envoy.pb-c.c limiters.c matching.c messages.c)
target_compile_definitions(tidegate_envoy PRIVATE _GNU_SOURCE)
target_include_directories(tidegate_envoy SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(tidegate_envoy PUBLIC tidegate_policy tidegate_common PkgConfig::PROTOBUF_C
                      PRIVATE PkgConfig::YAML OpenSSL::Crypto)
target_include_directories(tidegate_envoy PUBLIC ..)
