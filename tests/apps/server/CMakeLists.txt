if(NOT TARGET tidegate_policy)
  return()
endif()

tidegate_fuzzer(config tidegate_policy tidegate_static)
tidegate_fuzzer(grpc tidegate_server tidegate_static)
tidegate_fuzzer(envoy_config tidegate_envoy tidegate_policy tidegate_static)
tidegate_fuzzer(path tidegate_policy tidegate_static)
tidegate_fuzzer(index tidegate_policy tidegate_static)
