pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)

# The program that uses this chooses which build of the tidegate library to link.
add_library(tidegate_policy STATIC
            config.c decision.c key.c listen.c match.c path.c policy.c reader.c rules.c)
target_include_directories(tidegate_policy PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tidegate_policy PRIVATE tidegate_common PkgConfig::YAML)
