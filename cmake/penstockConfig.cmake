# Defines penstock::penstock and penstock::penstock-static, and penstock::penstock-redis if that
# was installed.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/penstockTargets.cmake)
