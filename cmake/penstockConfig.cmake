# Defines penstock::penstock and penstock::penstock-static, and also penstock::penstock-redis and
# penstock::rules if those were installed.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include(${CMAKE_CURRENT_LIST_DIR}/penstockTargets.cmake)
