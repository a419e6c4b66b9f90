# What the packages for other languages share.
option(PENSTOCK_BUNDLE "Install Debian's hiredis, libyaml and libcsv with a package's module" OFF)

# A module has its own copy of Penstock, and exports none of it. A thread that resolves a name can
# outlive its store, so the module's code must stay in place.
function(link_into_package target)
  target_link_libraries(${target} PRIVATE penstock-rules-static)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
  set_target_properties(${target} PROPERTIES INSTALL_RPATH $ORIGIN/libraries)
endfunction()

function(install_package target folder component)
  install(TARGETS ${target} DESTINATION ${folder} COMPONENT ${component} EXCLUDE_FROM_ALL)
  if(NOT PENSTOCK_BUNDLE)
    return()
  endif()
  install(CODE "set(folder \${CMAKE_INSTALL_PREFIX}/${folder}/libraries)
                set(module $<TARGET_FILE:${target}>)"
          CODE [[
    file(GET_RUNTIME_DEPENDENCIES MODULES ${module} RESOLVED_DEPENDENCIES_VAR libraries
         PRE_INCLUDE_REGEXES hiredis yaml csv PRE_EXCLUDE_REGEXES .)
    foreach(library ${libraries})
      get_filename_component(name ${library} NAME)
      file(REAL_PATH ${library} library)
      file(INSTALL ${library} DESTINATION ${folder} RENAME ${name})
    endforeach()
    foreach(name hiredis yaml csv)
      file(INSTALL /usr/share/doc/lib${name}-dev/copyright DESTINATION ${folder} RENAME lib${name}.copyright)
    endforeach()]]
          COMPONENT ${component} EXCLUDE_FROM_ALL)
endfunction()
