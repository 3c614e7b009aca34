add_executable(bench_decisions decisions.c)
target_compile_definitions(bench_decisions PRIVATE _GNU_SOURCE)
target_link_libraries(bench_decisions PRIVATE tidegate Threads::Threads)

if(NOT TIDEGATE_PORTABLE)
  add_library(bench_poll MODULE poll.c)
  set_target_properties(bench_poll PROPERTIES
                        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()

if(TIDEGATE_REDIS)
  pkg_check_modules(BENCH_HIREDIS REQUIRED IMPORTED_TARGET hiredis)
  add_executable(bench_redis redis.c)
  target_compile_definitions(bench_redis PRIVATE _GNU_SOURCE)
  target_link_libraries(bench_redis PRIVATE tidegate PkgConfig::BENCH_HIREDIS)
endif()

if(TARGET tidegate_server)
  pkg_check_modules(BENCH_NGHTTP2 REQUIRED IMPORTED_TARGET libnghttp2)
  add_executable(bench_grpc_sketch grpc_sketch.c)
  target_compile_definitions(bench_grpc_sketch PRIVATE _GNU_SOURCE)
  target_link_libraries(bench_grpc_sketch PRIVATE PkgConfig::BENCH_NGHTTP2)
endif()
