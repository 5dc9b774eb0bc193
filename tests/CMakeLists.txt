# `cmake --build . --target tests` builds what ctest and pytest need.
find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_executable(probe_tests EXCLUDE_FROM_ALL
  client/delivery_test.cc client/fork_delay_test.cc client/shortfall_test.cc client/transport_test.cc
  common/config_test.cc common/dump_test.cc common/tensors_test.cc common/tool_config_test.cc
  common/operator_table_test.cc common/view_test.cc comparator/staged_allowance_test.cc
  comparator/diagnosis_test.cc comparator/errors_test.cc
  server/durability_test.cc server/limits_test.cc server/open_store.cc server/power_cut.cc
  server/monitoring_test.cc server/rank_outlier_rule_test.cc
  server/protocol_test.cc server/scheduler_test.cc
  common/quantities_test.cc server/backup_test.cc server/deletion_test.cc server/quota_test.cc
  common/completeness_test.cc server/jobs_test.cc server/migration_test.cc
  server/damage_test.cc server/retention_test.cc server/store_check_test.cc
  server/group_test.cc server/supervisor_test.cc query/ticket_times_test.cc)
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
