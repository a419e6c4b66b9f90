add_executable(bench-decide decide.c)
target_link_libraries(bench-decide PRIVATE penstock::penstock Threads::Threads)

if(TARGET penstock-redis)
  add_executable(bench-redis redis.c)
  target_link_libraries(bench-redis PRIVATE penstock::penstock-redis PkgConfig::redis_libraries
                                            Threads::Threads)
endif()

if(TARGET penstock-rules)
  add_executable(bench-quotas quotas.c)
  target_link_libraries(bench-quotas PRIVATE penstock::rules)
  add_executable(bench-recording recording.c)
  target_link_libraries(bench-recording PRIVATE penstock::rules)
endif()
