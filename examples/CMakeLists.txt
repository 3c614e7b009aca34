function(example name expected)
  add_executable(example_${name} c/${name}.c)
  target_link_libraries(example_${name} PRIVATE tidegate)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES PASS_REGULAR_EXPRESSION "${expected}")
endfunction()

example(acquire "^allowed=1 remaining=99\n$")
example(login "^403 for 198.51.100.9[^\n]*\n200[^\n]*\n200[^\n]*\n200[^\n]*\n401[^\n]*\n401[^\n]*\n\
429 for 203.0.113.7, Retry-After: 3600\n$")
example(pace "^call 1 used 100 tokens\n.*call 3 used 300 tokens\n$")
