pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)
pkg_check_modules(NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2)
find_package(OpenSSL 3 REQUIRED)

add_library(tidegate_server STATIC
            admin.c api.c check.c connections.c envoy_json.c generation.c grpc.c grpc_listener.c
            access.c delays.c http.c leases.c listen.c listener.c log.c loop.c metrics.c request.c
            server.c settings.c tls.c worker.c)
set_source_files_properties(grpc_listener.c PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE)
target_link_libraries(tidegate_server PUBLIC tidegate_envoy tidegate_admin tidegate_policy tidegate_common
                      PRIVATE tidegate_static PkgConfig::MICROHTTPD PkgConfig::NGHTTP2 OpenSSL::SSL)
