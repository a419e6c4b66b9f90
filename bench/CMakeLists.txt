add_executable(bench-decide decide.c)
target_link_libraries(bench-decide PRIVATE penstock::penstock Threads::Threads)
