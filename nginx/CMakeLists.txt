# The module for the nginx whose headers are in TIDEGATE_NGINX, as Debian's nginx-dev lays them out.

set(generated ${CMAKE_CURRENT_BINARY_DIR}/objs)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${TIDEGATE_NGINX}/conf_flags)
if(${TIDEGATE_NGINX}/conf_flags IS_NEWER_THAN ${generated}/Makefile)
  # nginx's configure writes in its own folder too.
  file(COPY ${TIDEGATE_NGINX}/ DESTINATION ${CMAKE_CURRENT_BINARY_DIR})
  execute_process(COMMAND bash -c ". ./conf_flags && ./configure \"\${NGX_CONF_FLAGS[@]}\""
                  WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} OUTPUT_QUIET
                  COMMAND_ERROR_IS_FATAL ANY)
endif()

add_library(ngx_http_tidegate_module MODULE
            answer.c entry.c metrics.c module.c redis.c request.c response.c steps.c store.c
            variables.c)
# AddressSanitizer would take the size of its ngx_modules for that of nginx's own.
set_source_files_properties(entry.c PROPERTIES COMPILE_OPTIONS -fno-sanitize=address)
set(headers core event event/modules event/quic os/unix http http/modules http/v2 http/v3)
list(TRANSFORM headers PREPEND ${TIDEGATE_NGINX}/src/)
target_include_directories(ngx_http_tidegate_module SYSTEM PRIVATE ${generated} ${headers})
target_link_libraries(ngx_http_tidegate_module PRIVATE tidegate_policy tidegate_common tidegate_static)
target_link_options(ngx_http_tidegate_module PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(ngx_http_tidegate_module PROPERTIES PREFIX "")
install(TARGETS ngx_http_tidegate_module LIBRARY DESTINATION lib/nginx/modules
        COMPONENT nginx EXCLUDE_FROM_ALL)
