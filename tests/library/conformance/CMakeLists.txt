tidegate_test_program(conformance main.c admissions.c differential.c examples.c faults.c limits.c
                      model.c model_rolling.c overrides.c properties.c vectors.c
                      ../../support/crowd.c ../../support/stage.c)

add_test(NAME conformance_memory COMMAND conformance memory://)
if(NOT TIDEGATE_PORTABLE)
  foreach(kind name file)
    add_test(NAME conformance_shared_${kind}
             COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/on_shared.sh ${kind} ${CMAKE_CROSSCOMPILING_EMULATOR}
                     $<TARGET_FILE:conformance>)
  endforeach()
endif()
