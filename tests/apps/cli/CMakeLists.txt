if(TIDEGATE_APPS)
  tidegate_fuzzer(safe_text tidegate_common)
endif()
