pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
find_package(OpenSSL 3 REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)

# The program that uses this chooses which build of the tidegate library to link.
add_library(tidegate_policy STATIC
  applies.c index.c key.c limiters.c matching.c path.c
  config/conditions.c config/config.c config/keys_file.c config/reader.c config/rules.c
  config/tiers.c)
target_include_directories(tidegate_policy PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tidegate_policy PRIVATE tidegate_common PkgConfig::YAML OpenSSL::Crypto
                      ${CSV_LIBRARY})
set_source_files_properties(config/keys_file.c PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE)
target_compile_definitions(tidegate_policy PRIVATE _XOPEN_SOURCE=700)
