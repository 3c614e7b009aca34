function(example name expected)
  add_executable(example_${name} c/${name}.c)
  target_link_libraries(example_${name} PRIVATE tidegate)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

example(acquire "^allowed=1 remaining=99\n$")
