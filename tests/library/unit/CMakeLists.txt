foreach(name answers clients notes quick_clock rules table threads urls waiters)
  tidegate_test_program(test_${name} test_${name}.c ../../support/crowd.c ../../support/stage.c)
  add_test(NAME ${name} COMMAND test_${name})
endforeach()

# A sanitizer or an emulator makes each eviction many times slower.
if(TIDEGATE_SANITIZE OR CMAKE_CROSSCOMPILING)
  target_compile_definitions(test_table PRIVATE FLOOD=300000 SPENT=300000)
else()
  target_compile_definitions(test_table PRIVATE FLOOD=10000000 SPENT=3000000)
endif()
