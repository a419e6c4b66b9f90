find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)
find_program(python python3 REQUIRED)

# The sanitizers are slow and use memory of their own, so a few tests do less under them.
string(FIND "${CMAKE_C_FLAGS}" "-fsanitize" sanitize_at)
if(sanitize_at EQUAL -1)
  set(sanitized 0)
else()
  set(sanitized 1)
endif()

add_library(test-support STATIC unit/support.c unit/model.c)
target_include_directories(test-support PUBLIC ../src)
target_compile_definitions(test-support PUBLIC SANITIZED=${sanitized})
target_link_libraries(test-support PUBLIC penstock-redis-static PkgConfig::cmocka Threads::Threads)

file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
foreach(source ${unit_tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE test-support)
  if(NOT name STREQUAL test_redis_calls) # which e2e/test_redis.py runs, with a Redis
    add_test(NAME ${name} COMMAND ${name})
  endif()
endforeach()
foreach(name test_decisions test_model test_table test_threads test_waiting)
  add_test(NAME ${name}_in_file COMMAND ${name})
  set_tests_properties(${name}_in_file PROPERTIES ENVIRONMENT TEST_IN_FILE=1)
endforeach()
target_link_options(test_allocation PRIVATE -Wl,--wrap=calloc,--wrap=malloc,--wrap=mmap)

if(PENSTOCK_COMMAND)
  add_executable(fixture fixture.c)
  target_link_libraries(fixture PRIVATE penstock-parts)
  file(GLOB end_to_end_tests CONFIGURE_DEPENDS e2e/test_*.py)
endif()
foreach(source ${end_to_end_tests})
  get_filename_component(name ${source} NAME_WE)
  add_test(NAME ${name} COMMAND ${python} -B -m unittest -v ${name}
           WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/e2e)
  set_tests_properties(${name} PROPERTIES ENVIRONMENT
                       "PENSTOCK_BUILD=${PROJECT_BINARY_DIR};SANITIZED=${sanitized}")
endforeach()

get_directory_property(tests TESTS)
set_tests_properties(${tests} PROPERTIES TIMEOUT 300)
if(PENSTOCK_COMMAND)
  set_tests_properties(test_redis PROPERTIES COST 100 TIMEOUT 600) # the longest, so it starts first
endif()
