# In a sanitized build: the tests of the queue, the transport and the store, as `sanitized_tests`.

find_package(GTest CONFIG REQUIRED)
probe_leave_unsanitized(probe_proto probe_grpc probe_server_proto probe_cli11)

get_target_property(sources probe_tests SOURCES)
list(FILTER sources INCLUDE REGEX "^(client|query|server)/")
list(TRANSFORM sources PREPEND ${PROJECT_SOURCE_DIR}/tests/)
add_executable(sanitized_tests EXCLUDE_FROM_ALL ${sources})
probe_include_own_folder(sanitized_tests PRIVATE)
target_link_libraries(sanitized_tests PRIVATE
  probe_server probe_transport_core GTest::gmock GTest::gtest_main)
target_compile_options(sanitized_tests PRIVATE -O0)  # The tests themselves: quicker to compile.
target_precompile_headers(sanitized_tests PRIVATE ${PROBE_PCH_GRPC} <gmock/gmock.h>)

if(NOT PROBE_SANITIZE STREQUAL "thread")
  return()
endif()

target_sources(sanitized_tests PRIVATE abseil_locks.cc grpc_order.cc)
get_target_property(library absl::synchronization LOCATION)
execute_process(COMMAND ${CMAKE_NM} -D --defined-only ${library} OUTPUT_VARIABLE symbols
                COMMAND_ERROR_IS_FATAL ANY)
foreach(name lock lock_shared try_lock unlock unlock_shared LockWhenCommon AwaitCommon WaitCommon
             Notify WaitForNotification WaitForNotificationWithTimeout
             WaitForNotificationWithDeadline)
  string(LENGTH ${name} length)
  string(REGEX MATCH "_ZNK?4absl[a-z0-9_]*(Mutex|CondVar|Notification)${length}${name}E[^\n]*"
         symbol "${symbols}")
  if(NOT symbol)
    message(FATAL_ERROR "${library} has no ${name}; abseil_locks.cc needs updating")
  endif()
  set_property(SOURCE abseil_locks.cc grpc_order.cc APPEND PROPERTY COMPILE_DEFINITIONS
               PROBE_SYMBOL_${name}="${symbol}")
  target_link_options(sanitized_tests PRIVATE LINKER:--wrap=${symbol})
endforeach()
