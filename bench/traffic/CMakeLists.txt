foreach(program backend load)
  add_executable(bench-${program} ${program}.c)
  target_link_libraries(bench-${program} PRIVATE m)
endforeach()
