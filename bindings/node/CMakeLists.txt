# Builds the package in PROJECT_BINARY_DIR/node. install.js installs the component "node".
find_program(PENSTOCK_NODE_PROGRAM node REQUIRED)
file(REAL_PATH ${PENSTOCK_NODE_PROGRAM} node)
get_filename_component(node_folder ${node} DIRECTORY)
find_path(PENSTOCK_NODE_HEADERS node_api.h HINTS ${node_folder}/../include PATH_SUFFIXES node REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(penstock-node MODULE ${sources})
set(package ${PROJECT_BINARY_DIR}/node/penstock)
set_target_properties(penstock-node PROPERTIES PREFIX "" OUTPUT_NAME penstock SUFFIX .node
                      LIBRARY_OUTPUT_DIRECTORY ${package}/build C_VISIBILITY_PRESET hidden)
target_include_directories(penstock-node SYSTEM PRIVATE ${PENSTOCK_NODE_HEADERS})
target_compile_definitions(penstock-node PRIVATE NAPI_VERSION=8)
link_into_package(penstock-node)
install(TARGETS penstock-node DESTINATION build COMPONENT node EXCLUDE_FROM_ALL)

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} lib/*)
foreach(module ${modules})
  configure_file(${module} ${package}/${module} COPYONLY)
endforeach()
file(WRITE ${package}/package.json [[{"name": "penstock", "main": "lib/index.js"}]])
