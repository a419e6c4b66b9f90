# Builds the package in PROJECT_BINARY_DIR/python. A wheel gets the component "python".
set(PENSTOCK_PYTHON_HEADERS "" CACHE STRING
    "Folders such as include/python3.14t, to build a module for each in place of the package")
file(GLOB sources CONFIGURE_DEPENDS native/*.c)

# One module serves every Python that has the GIL. A free-threaded Python needs its own.
function(add_python_module target headers folder)
  add_library(${target} MODULE ${sources})
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME _native
                        LIBRARY_OUTPUT_DIRECTORY ${folder} C_VISIBILITY_PRESET hidden)
  if(NOT headers MATCHES "python3\\.[0-9]+td?$")
    set_target_properties(${target} PROPERTIES OUTPUT_NAME _native.abi3)
    target_compile_definitions(${target} PRIVATE Py_LIMITED_API=0x030A0000)
  endif()
  target_compile_definitions(${target} PRIVATE PY_SSIZE_T_CLEAN)
  target_compile_options(${target} PRIVATE -Wno-pedantic) # A type's slots are void pointers.
  target_include_directories(${target} SYSTEM PRIVATE ${headers})
  link_into_package(${target})
endfunction()

if(PENSTOCK_PYTHON_HEADERS)
  add_custom_target(penstock-python)
  foreach(headers ${PENSTOCK_PYTHON_HEADERS})
    get_filename_component(name ${headers} NAME)
    add_python_module(penstock-${name} ${headers} ${PROJECT_BINARY_DIR}/${name})
    add_dependencies(penstock-python penstock-${name})
  endforeach()
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
set(package ${PROJECT_BINARY_DIR}/python/penstock)
add_python_module(penstock-python "${Python_INCLUDE_DIRS}" ${package})
install(TARGETS penstock-python DESTINATION penstock COMPONENT python EXCLUDE_FROM_ALL)

file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/penstock penstock/*.*)
foreach(module ${modules})
  configure_file(penstock/${module} ${package}/${module} COPYONLY)
endforeach()
