cmake_minimum_required(VERSION 3.25)
project(probe VERSION 0.1.0 LANGUAGES C CXX)

option(PROBE_WITH_TORCH "Build the parts that need torch: capture and the replay worker" ON)
option(PROBE_TESTS "Build the tests" ON)

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)
include(cmake/targets.cmake)

add_subdirectory(proto)
add_subdirectory(common)
add_subdirectory(comparator)
add_subdirectory(client)
add_subdirectory(server)
add_subdirectory(cli)

if(PROBE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(benchmarks)
endif()
