set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
include_directories(. ../include)

# Defines NAME, a shared library, and NAME-static, from one compilation of the sources.
function(add_library_pair name)
  add_library(${name}-objects OBJECT ${ARGN})
  set_target_properties(${name}-objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                   C_VISIBILITY_PRESET hidden)
  target_compile_options(${name}-objects PRIVATE -fno-semantic-interposition -fno-plt)
  add_library(${name} SHARED $<TARGET_OBJECTS:${name}-objects>)
  add_library(${name}-static STATIC $<TARGET_OBJECTS:${name}-objects>)
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION}
                                           SOVERSION ${PROJECT_VERSION_MAJOR})
  set(symbols ${CMAKE_CURRENT_SOURCE_DIR}/${name}.map)
  target_link_options(${name} PRIVATE LINKER:--version-script=${symbols})
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${symbols})
  set_target_properties(${name}-static PROPERTIES OUTPUT_NAME ${name})
  foreach(target ${name} ${name}-static)
    add_library(penstock::${target} ALIAS ${target})
    target_link_libraries(${target} PRIVATE Threads::Threads)
    target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                   $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  endforeach()
endfunction()

# Writes NAME.c, which has the file's text as the array NAME.
function(embed file name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  file(CONFIGURE OUTPUT ${name}.c CONTENT "const unsigned char ${name}[] = {${bytes}0};\n")
endfunction()

file(GLOB library_sources CONFIGURE_DEPENDS base/clock.c base/error.c base/siphash.c base/url.c core/*.c algorithm/*.c store/*.c)
add_library_pair(penstock ${library_sources})

# Intel's Skylake family does not cache the decoding of a jump that crosses or ends at a 32-byte
# boundary, which costs a decision up to a tenth. gcc and clang spell the remedy differently.
include(CheckCCompilerFlag)
check_c_compiler_flag(-Wa,-mbranches-within-32B-boundaries PENSTOCK_ASSEMBLER_ALIGNS_JUMPS)
check_c_compiler_flag(-mbranches-within-32B-boundaries PENSTOCK_COMPILER_ALIGNS_JUMPS)
if(PENSTOCK_COMPILER_ALIGNS_JUMPS AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(penstock-objects PRIVATE -mbranches-within-32B-boundaries)
elseif(PENSTOCK_ASSEMBLER_ALIGNS_JUMPS)
  target_compile_options(penstock-objects PRIVATE -Wa,-mbranches-within-32B-boundaries)
endif()

if(PENSTOCK_REDIS OR PENSTOCK_COMMAND)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(redis_libraries REQUIRED IMPORTED_TARGET GLOBAL hiredis openssl>=3)

  embed(redis/decide.lua pk_redis_script)
  embed(redis/probe.lua pk_redis_probe)
  embed(redis/heartbeat.lua pk_redis_heartbeat)

  file(GLOB redis_sources CONFIGURE_DEPENDS redis/*.c)
  add_library_pair(penstock-redis ${redis_sources} ${CMAKE_CURRENT_BINARY_DIR}/pk_redis_script.c
                   ${CMAKE_CURRENT_BINARY_DIR}/pk_redis_probe.c
                   ${CMAKE_CURRENT_BINARY_DIR}/pk_redis_heartbeat.c)
  target_link_libraries(penstock-redis-objects PRIVATE PkgConfig::redis_libraries)
  target_link_libraries(penstock-redis PUBLIC penstock PRIVATE ${redis_libraries_LINK_LIBRARIES})
  target_link_libraries(penstock-redis-static PUBLIC penstock-static
                        PRIVATE ${redis_libraries_LINK_LIBRARIES})
  # libpenstock exports none of its helpers, so the shared library has its own copies.
  target_sources(penstock-redis PRIVATE base/clock.c base/error.c base/url.c core/health.c
                                        algorithm/use.c)
  # A thread that resolves a name can outlive its store, so dlclose must leave the code in place.
  target_link_options(penstock-redis PRIVATE LINKER:-z,nodelete)
  set_target_properties(penstock-redis PROPERTIES C_VISIBILITY_PRESET hidden)
endif()

if(PENSTOCK_COMMAND)
  pkg_check_modules(command_libraries REQUIRED IMPORTED_TARGET GLOBAL jansson zlib yaml-0.1
                    libuv>=1.44)
  include(../cmake/llhttp.cmake)

  # All of the command but its front end, so that tests can link to it.
  file(GLOB command_sources CONFIGURE_DEPENDS base/array.c base/string_table.c base/text.c base/timestamp.c rules/*.c server/*.c replay/*.c)
  embed(replay/page.css page_style)
  add_library(penstock-parts STATIC ${command_sources} ${CMAKE_CURRENT_BINARY_DIR}/page_style.c)
  target_include_directories(penstock-parts INTERFACE .)
  target_link_libraries(penstock-parts PUBLIC penstock-redis-static PkgConfig::command_libraries llhttp m)

  file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
  add_executable(penstock-command ${cli_sources})
  set_target_properties(penstock-command PROPERTIES OUTPUT_NAME penstock)
  target_link_libraries(penstock-command PRIVATE penstock-parts)
endif()
