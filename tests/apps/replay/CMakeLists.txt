if(TIDEGATE_APPS)
  add_compile_definitions(_XOPEN_SOURCE=700)
  tidegate_fuzzer(replay tidegate_replay)
endif()
