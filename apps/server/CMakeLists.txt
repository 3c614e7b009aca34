pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71)

add_library(tidegate_server STATIC
            admin.c api.c check.c connections.c generation.c guard.c holds.c http.c leases.c
            listen.c listener.c log.c metrics.c redis_loop.c request.c server.c settings.c worker.c)
target_link_libraries(tidegate_server PUBLIC tidegate_admin tidegate_policy tidegate_common
                      PRIVATE tidegate_static PkgConfig::MICROHTTPD)
