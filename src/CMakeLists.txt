set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
include_directories(. ../include)

# Defines NAME, a shared library, and NAME-static, from one compilation of the sources.
function(add_library_pair name)
  add_library(${name}-objects OBJECT ${ARGN})
  set_target_properties(${name}-objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                   C_VISIBILITY_PRESET hidden)
  target_compile_options(${name}-objects PRIVATE -fno-semantic-interposition)
  add_library(${name} SHARED $<TARGET_OBJECTS:${name}-objects>)
  add_library(${name}-static STATIC $<TARGET_OBJECTS:${name}-objects>)
  set_target_properties(${name} PROPERTIES VERSION ${PROJECT_VERSION}
                                           SOVERSION ${PROJECT_VERSION_MAJOR})
  set_target_properties(${name}-static PROPERTIES OUTPUT_NAME ${name})
  foreach(target ${name} ${name}-static)
    add_library(penstock::${target} ALIAS ${target})
    target_link_libraries(${target} PRIVATE Threads::Threads)
    target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                   $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  endforeach()
endfunction()

file(GLOB library_sources CONFIGURE_DEPENDS core/*.c store/*.c)
add_library_pair(penstock ${library_sources})

if(PENSTOCK_COMMAND)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(command_libraries REQUIRED IMPORTED_TARGET GLOBAL jansson zlib yaml-0.1
                    libuv>=1.44)
  include(../cmake/llhttp.cmake)

  # All of the command but its front end, so that tests can link to it.
  file(GLOB command_sources CONFIGURE_DEPENDS text/*.c rules/*.c server/*.c replay/*.c)
  add_library(penstock-parts STATIC ${command_sources})
  target_include_directories(penstock-parts INTERFACE .)
  target_link_libraries(penstock-parts PUBLIC penstock-static PkgConfig::command_libraries llhttp)

  file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
  add_executable(penstock-command ${cli_sources})
  set_target_properties(penstock-command PROPERTIES OUTPUT_NAME penstock)
  target_link_libraries(penstock-command PRIVATE penstock-parts)
endif()
