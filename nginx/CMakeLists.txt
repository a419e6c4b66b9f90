# Builds the module with nginx's own build system and the file `config`, as for any other nginx.
set(nginx_source /usr/share/nginx/src)
if(NOT EXISTS ${nginx_source}/conf_flags)
  message(FATAL_ERROR "PENSTOCK_NGINX needs Debian's nginx-dev. For another nginx, see docs/nginx.md.")
endif()
set(tree ${CMAKE_CURRENT_BINARY_DIR}/tree)
set(module ngx_http_penstock_module.so)
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(TRANSFORM sources REPLACE ".*/" "" OUTPUT_VARIABLE source_names)
file(CONFIGURE OUTPUT source-names CONTENT "${source_names}")

add_custom_command(OUTPUT tree/objs/Makefile
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/configure-for-debian ${tree} ${PROJECT_BINARY_DIR}
  DEPENDS config configure-for-debian ${CMAKE_CURRENT_BINARY_DIR}/source-names
          ${nginx_source}/src/core/nginx.h ${nginx_source}/conf_flags
  COMMENT "Configuring nginx" VERBATIM)
add_custom_target(nginx-headers DEPENDS tree/objs/Makefile)

# Our flags go to make and not to configure, whose tests of the system they would upset.
string(TOUPPER "${CMAKE_BUILD_TYPE}" type)
set(flags "${CMAKE_C_FLAGS} ${CMAKE_C_FLAGS_${type}} -Wall -Wextra -Wshadow -Wvla -fno-plt")
add_custom_command(OUTPUT ${module}
  COMMAND ${CMAKE_COMMAND} -E env MAKEFLAGS= make -s -C ${tree} -f objs/Makefile modules
          "CC=${CMAKE_C_COMPILER}" "CFLAGS=${flags}"
          "LINK=${CMAKE_C_COMPILER} ${CMAKE_C_FLAGS} ${CMAKE_MODULE_LINKER_FLAGS}"
  COMMAND ${CMAKE_COMMAND} -E copy ${tree}/objs/${module} ${module}
  DEPENDS nginx-headers ${tree}/objs/Makefile ${sources} ngx_penstock.h
          penstock-rules-static penstock-redis-static penstock-static
  COMMENT "Building the nginx module" VERBATIM)
add_custom_target(nginx-module ALL DEPENDS ${module})

if(PENSTOCK_INSTALL)
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${module} DESTINATION lib/nginx/modules)
endif()
