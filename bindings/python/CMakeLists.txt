# Builds the package in PROJECT_BINARY_DIR/python. A wheel gets the component "python".
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS native/*.c)
add_library(penstock-python MODULE ${sources})
set(package ${PROJECT_BINARY_DIR}/python/penstock)
set_target_properties(penstock-python PROPERTIES PREFIX "" OUTPUT_NAME _native.abi3
                      LIBRARY_OUTPUT_DIRECTORY ${package} C_VISIBILITY_PRESET hidden)
target_compile_definitions(penstock-python PRIVATE Py_LIMITED_API=0x030A0000 PY_SSIZE_T_CLEAN)
target_compile_options(penstock-python PRIVATE -Wno-pedantic) # A type's slots are void pointers.
target_link_libraries(penstock-python PRIVATE Python::Module)
link_into_package(penstock-python)
install_package(penstock-python penstock python)

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/penstock penstock/*.*)
foreach(module ${modules})
  configure_file(penstock/${module} ${package}/${module} COPYONLY)
endforeach()
