pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-0.1)
find_package(OpenSSL 3 REQUIRED)
find_library(CSV_LIBRARY csv REQUIRED)

# The program that uses this chooses which build of the tidegate library to link.
add_library(tidegate_policy STATIC
            conditions.c config.c index.c key.c keys_file.c limiters.c applies.c matching.c path.c
            reader.c rules.c tiers.c)
target_include_directories(tidegate_policy PUBLIC .. ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(tidegate_policy PRIVATE tidegate_common PkgConfig::YAML OpenSSL::Crypto
                      ${CSV_LIBRARY})
set_source_files_properties(keys_file.c PROPERTIES COMPILE_DEFINITIONS _GNU_SOURCE)
