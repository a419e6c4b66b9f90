# Builds the module with nginx's own build system and the file `config`, as for any other nginx.
set(module ngx_http_penstock_module.so)
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(TRANSFORM sources REPLACE ".*/" "" OUTPUT_VARIABLE source_names)
file(CONFIGURE OUTPUT source-names CONTENT "${source_names}")

# Our flags go to make and not to configure, whose tests of the system they would upset.
string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
set(flags "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${type}} -Wall -Wextra -Wshadow -Wvla -fno-plt")

# Adds the targets NAME-headers and NAME-module, which build in `folder` against an nginx-dev.
function(add_nginx_module name nginx_source folder)
  set(tree ${folder}/tree)
  add_custom_command(OUTPUT ${tree}/objs/Makefile
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/configure-for-debian ${nginx_source} ${tree}
            ${PROJECT_BINARY_DIR}
    DEPENDS config configure-for-debian ${CMAKE_CURRENT_BINARY_DIR}/source-names
            ${nginx_source}/src/core/nginx.h ${nginx_source}/conf_flags
    COMMENT "Configuring ${name}" VERBATIM)
  add_custom_target(${name}-headers DEPENDS ${tree}/objs/Makefile)
  add_custom_command(OUTPUT ${folder}/${module}
    COMMAND ${CMAKE_COMMAND} -E env MAKEFLAGS= make -s -C ${tree} -f objs/Makefile modules
            "CC=${CMAKE_C_COMPILER}" "CFLAGS=${flags}"
            "LINK=${CMAKE_C_COMPILER} ${CMAKE_C_FLAGS} ${CMAKE_MODULE_LINKER_FLAGS}"
    COMMAND ${CMAKE_COMMAND} -E copy ${tree}/objs/${module} ${folder}/${module}
    DEPENDS ${name}-headers ${tree}/objs/Makefile ${sources} ngx_penstock.h
            penstock-rules-static penstock-redis-static penstock-static
    COMMENT "Building the ${name} module" VERBATIM)
  add_custom_target(${name}-module ALL DEPENDS ${folder}/${module})
endfunction()

if(NOT EXISTS /usr/share/nginx/src/conf_flags)
  message(FATAL_ERROR "PENSTOCK_NGINX needs Debian's nginx-dev. For another nginx, see docs/nginx.md.")
endif()
add_nginx_module(nginx /usr/share/nginx/src ${CMAKE_CURRENT_BINARY_DIR})

# tools/need-new-nginx fetches this one. It runs on its own libc, and so without a sanitizer.
set(new_nginx ${PROJECT_SOURCE_DIR}/build/new-nginx/usr/share/nginx/src)
if(PENSTOCK_TESTS AND EXISTS ${new_nginx} AND NOT CMAKE_C_FLAGS MATCHES -fsanitize)
  add_nginx_module(new-nginx ${new_nginx} ${CMAKE_CURRENT_BINARY_DIR}/new)
endif()

if(PENSTOCK_INSTALL)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${module} DESTINATION lib/nginx/modules)
endif()
