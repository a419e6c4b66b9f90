# Defines the target llhttp: the system's library or, as on Debian 12, its sources.
pkg_check_modules(libllhttp QUIET IMPORTED_TARGET GLOBAL libllhttp)
if(libllhttp_FOUND)
  add_library(llhttp ALIAS PkgConfig::libllhttp)
  return()
endif()

find_path(llhttp_sources llhttp.c PATHS /usr/share/llhttp REQUIRED)
find_path(llhttp_include llhttp.h PATHS /usr/share/include/llhttp REQUIRED)
add_library(llhttp STATIC ${llhttp_sources}/llhttp.c ${llhttp_sources}/api.c
                          ${llhttp_sources}/http.c)
target_include_directories(llhttp SYSTEM PUBLIC ${llhttp_include})
target_compile_definitions(llhttp PUBLIC LLHTTP_STRICT_MODE=1)
target_compile_options(llhttp PRIVATE -w)
