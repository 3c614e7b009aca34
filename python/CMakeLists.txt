find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

add_library(_native MODULE
  extension/addresses.c
  extension/admission.c
  extension/answer.c
  extension/arguments.c
  extension/asgi.c
  extension/call.c
  extension/exchange.c
  extension/guard.c
  extension/hold.c
  extension/limiter.c
  extension/module.c
  extension/query.c
  extension/request.c
  extension/resp.c
  extension/result.c
  extension/store.c)
target_link_libraries(_native PRIVATE tidegate_lean Python::Module m)

# One wheel serves every Python from 3.11, but for the free-threaded ones, which have no stable ABI.
if(Python_SOABI MATCHES "^cpython-[0-9]+t")
  set_target_properties(_native PROPERTIES PREFIX "" SUFFIX ".${Python_SOABI}.so")
else()
  target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030B0000)
  set_target_properties(_native PROPERTIES PREFIX "" SUFFIX ".abi3.so")
endif()

include(CheckIPOSupported)
check_ipo_supported(RESULT can_link_optimised)
set_target_properties(_native tidegate_objects PROPERTIES
                      INTERPROCEDURAL_OPTIMIZATION_RELEASE ${can_link_optimised})

# The library's symbols stay inside the module: calls are direct, and cannot reach another copy of
# the library that the process has loaded.
if(NOT APPLE)
  target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)
  # A decision is many short calls, which these make quicker.
  foreach(target _native tidegate_objects)
    target_compile_options(${target} PRIVATE -falign-functions=64 -fno-plt)
  endforeach()
endif()

install(TARGETS _native LIBRARY DESTINATION tidegate COMPONENT python)
