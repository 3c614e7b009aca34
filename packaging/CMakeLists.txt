# What `cmake --install` installs. Each file finds the others by relative paths, so the tree may be
# moved, or given another prefix when it is installed.

include(CMakePackageConfigHelpers)

install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/ TYPE INCLUDE)
install(TARGETS tidegate tidegate_static)

set(static_dependencies pthread)
if(TIDEGATE_REDIS)
  list(PREPEND static_dependencies hiredis cares ssl crypto)
endif()
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})

list(JOIN static_dependencies " -l" static_flags)
configure_file(tidegate.pc.in tidegate.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tidegate.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

configure_file(tidegate-config.cmake.in tidegate-config.cmake.in @ONLY)
file(GENERATE OUTPUT tidegate-config.cmake
     INPUT ${CMAKE_CURRENT_BINARY_DIR}/tidegate-config.cmake.in)
write_basic_package_version_file(tidegate-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tidegate-config.cmake
              ${CMAKE_CURRENT_BINARY_DIR}/tidegate-config-version.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/tidegate)

if(NOT TIDEGATE_APPS)
  return()
endif()

if(TIDEGATE_PORTABLE)
  install(TARGETS tidegate_full)
else()
  install(TARGETS tidegate_command)
  install(TARGETS tidegate_full DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/tidegate)
endif()

string(TIMESTAMP today "%Y-%m-%d" UTC)
configure_file(tidegate.1.in tidegate.1 @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/tidegate.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)

set(TIDEGATE_ZSH_COMPLETIONS ${CMAKE_INSTALL_DATADIR}/zsh/site-functions
    CACHE STRING "Where zsh looks for completions")
install(FILES completion/tidegate.zsh DESTINATION ${TIDEGATE_ZSH_COMPLETIONS} RENAME _tidegate)
install(FILES completion/tidegate.bash
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME tidegate)
install(FILES completion/tidegate.fish
        DESTINATION ${CMAKE_INSTALL_DATADIR}/fish/vendor_completions.d)
