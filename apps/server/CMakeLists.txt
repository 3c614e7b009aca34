pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)
pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2)
find_package(OpenSSL 3 REQUIRED)

add_library(tidegate_server STATIC
  http.c loop.c server.c
  endpoints/access.c endpoints/admin.c endpoints/api.c endpoints/check.c endpoints/envoy_json.c
  endpoints/metrics.c
  grpc/listener.c grpc/session.c
  runtime/connections.c runtime/delays.c runtime/generation.c runtime/leases.c runtime/listener.c
  runtime/log.c runtime/request.c runtime/settings.c runtime/worker.c)
set_source_files_properties(grpc/listener.c PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE)
target_link_libraries(tidegate_server PUBLIC tidegate_envoy tidegate_admin tidegate_policy tidegate_common
                      PRIVATE tidegate_static PkgConfig::MICROHTTPD PkgConfig::NGHTTP2 OpenSSL::SSL)
target_include_directories(tidegate_server PUBLIC ..)
