tidegate_test_program(test_redis_exchange test_exchange.c)
add_test(NAME redis_exchange COMMAND test_redis_exchange)

if(TIDEGATE_REDIS)
  # These two need a server, so pytest runs them.
  tidegate_test_program(redis_script_check script_check.c)
  tidegate_test_program(redis_client client.c)
  tidegate_fuzzer(redis_replies tidegate_internal tidegate_static)
endif()
