if(NOT TARGET tidegate_policy)
  return()
endif()

tidegate_fuzzer(config tidegate_policy tidegate_static)
tidegate_fuzzer(path tidegate_policy tidegate_static)
