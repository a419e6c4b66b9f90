install(TARGETS penstock penstock-static)
install(FILES include/penstock.h TYPE INCLUDE)

# The .pc file finds the prefix from its own place, so that `cmake --install --prefix` works.
set(pkgconfig_dir ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig)
file(RELATIVE_PATH pkgconfig_to_include ${pkgconfig_dir} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/penstock.pc.in penstock.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/penstock.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

if(TARGET penstock-redis)
  install(TARGETS penstock-redis penstock-redis-static)
  install(FILES include/penstock-redis.h TYPE INCLUDE)
  configure_file(cmake/penstock-redis.pc.in penstock-redis.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/penstock-redis.pc
          DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()

if(PENSTOCK_COMMAND)
  install(TARGETS penstock-command)
endif()
