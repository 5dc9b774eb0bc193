# `cmake --build . --target tests` builds what ctest and pytest need.
find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

file(GLOB test_sources RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS */*_test.cc)
add_executable(probe_tests EXCLUDE_FROM_ALL ${test_sources} server/open_store.cc server/power_cut.cc)
probe_include_own_folder(probe_tests PRIVATE)
target_link_libraries(probe_tests PRIVATE
  probe_folder_shard probe_server probe_transport_core hwy::hwy
  GTest::gmock GTest::gtest_main)
target_precompile_headers(probe_tests PRIVATE ${PROBE_PCH_GRPC} <gmock/gmock.h>)
target_compile_options(probe_tests PRIVATE -O0)  # What it tests is optimised, and it compiles far sooner so.
set_target_properties(probe_tests PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
gtest_discover_tests(probe_tests DISCOVERY_TIMEOUT 60)
add_custom_target(tests DEPENDS probe_tests)

if(PROBE_WITH_TORCH)
  foreach(name custom_operators simulated_device)
    add_library(probe_test_${name} MODULE EXCLUDE_FROM_ALL e2e/${name}.cc)
    target_link_libraries(probe_test_${name} PRIVATE probe::torch)
    add_dependencies(tests probe_test_${name})
  endforeach()
endif()
