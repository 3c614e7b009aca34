tidegate_test_program(test_redis_exchange test_exchange.c)
add_test(NAME redis_exchange COMMAND test_redis_exchange)

add_executable(test_redis_lean test_lean.c)
target_link_libraries(test_redis_lean PRIVATE tidegate_lean PkgConfig::CMOCKA)
add_test(NAME redis_lean COMMAND test_redis_lean)

if(TIDEGATE_REDIS)
  # These need a server, so pytest runs them.
  tidegate_test_program(redis_script_check script_check.c)
  tidegate_test_program(redis_journal_check journal_check.c)
  tidegate_test_program(redis_client client.c)
  target_link_options(redis_client PRIVATE LINKER:--wrap=clock_gettime)
  tidegate_fuzzer(redis_replies tidegate_internal tidegate_static)
endif()
