tidegate_test_program(test_history test_history.c serial.c ../../support/children.c)
add_test(NAME history COMMAND test_history)
set_tests_properties(history PROPERTIES TIMEOUT 300)
