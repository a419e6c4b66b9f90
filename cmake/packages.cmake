# What the packages for other languages share.

# A module has its own copy of Penstock, and of any static library, and exports none of it. A thread
# that resolves a name can outlive its store, so the module's code must stay in place.
function(link_into_package target)
  target_link_libraries(${target} PRIVATE penstock-rules-static)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL LINKER:-z,nodelete)
endfunction()
