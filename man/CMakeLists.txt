find_program(scdoc scdoc)
if(NOT scdoc)
  message(WARNING "scdoc is missing, so there will be no manual pages")
  return()
endif()

set(pages penstock.1 libpenstock.3 libpenstock-rules.3 penstock.yaml.5)
foreach(page ${pages})
  add_custom_command(OUTPUT ${page} DEPENDS ${page}.scd
                     COMMAND ${scdoc} < ${CMAKE_CURRENT_SOURCE_DIR}/${page}.scd > ${page})
  string(REGEX MATCH ".$" section ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section})
endforeach()
add_custom_target(manual-pages ALL DEPENDS ${pages})
