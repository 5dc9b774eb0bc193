# libFuzzer targets, in the build with the address sanitizer. run.py seeds and runs them.
add_custom_target(fuzzers)

function(probe_fuzzer name)
  add_executable(fuzz_${name} EXCLUDE_FROM_ALL ${name}.cc)
  probe_include_own_folder(fuzz_${name} PRIVATE)
  target_link_libraries(fuzz_${name} PRIVATE ${ARGN})
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

probe_fuzzer(tensor_file probe_dump)
probe_fuzzer(dump_json probe_dump)

# The few files of the server that are fuzzed, so that the rest need not be built.
set(server ${PROJECT_SOURCE_DIR}/server)
add_library(fuzzed_server STATIC EXCLUDE_FROM_ALL
  ${server}/ingest/checks.cc ${server}/ingest/decoder.cc ${server}/server_config.cc)
target_link_libraries(fuzzed_server PUBLIC probe_config probe_log probe_server_proto gRPC::grpc++)

probe_fuzzer(record fuzzed_server probe_dump)
probe_fuzzer(spool fuzzed_server)
probe_fuzzer(config fuzzed_server)
