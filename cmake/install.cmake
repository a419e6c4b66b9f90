install(TARGETS penstock penstock-static EXPORT penstock)
install(FILES include/penstock.h TYPE INCLUDE)

# The .pc file finds the prefix from its own place, so that `cmake --install --prefix` works.
set(pkgconfig_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pkgconfig_to_include ${pkgconfig_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/penstock.pc.in penstock.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/penstock.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

foreach(library penstock-redis penstock-rules)
  if(TARGET ${library})
    install(TARGETS ${library} EXPORT penstock)
    install(TARGETS ${library}-static)
    install(FILES include/${library}.h TYPE INCLUDE)
    configure_file(cmake/${library}.pc.in ${library}.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
  endif()
endforeach()

if(PENSTOCK_COMMAND)
  install(TARGETS penstock-command)
  install(FILES completion/penstock.bash RENAME penstock
          DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
  install(FILES completion/_penstock DESTINATION ${CMAKE_INSTALL_DATADIR}/zsh/site-functions)
  add_subdirectory(man)
endif()

include(CMakePackageConfigHelpers)
set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/penstock)
# Every release so far has the API and the ABI of those before it.
write_basic_package_version_file(penstockConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT penstock NAMESPACE penstock:: FILE penstockTargets.cmake DESTINATION ${package_dir})
install(FILES cmake/penstockConfig.cmake ${PROJECT_BINARY_DIR}/penstockConfigVersion.cmake
        DESTINATION ${package_dir})
