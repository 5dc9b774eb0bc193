probe_library(probe_common
  SOURCES client_config.cc server_address.cc config_file.cc config_text.cc content.cc digest.cc dtype.cc files.cc layout.cc
          monitoring.cc policy_config.cc record.cc statistics.cc text.cc verdict_text.cc
          backup_folder.cc group_ranks.cc quantities.cc store_report.cc tool_config.cc
  DEPS probe_proto absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::status
       absl::status_macros absl::statusor absl::strings absl::str_format absl::synchronization
       absl::time
  PCH ${PROBE_PCH_BASE})
target_sources(probe_common PRIVATE counts.cc jobs.cc monitor_config.cc spans.cc
  completeness/capture_gaps.cc completeness/completeness.cc completeness/reading_gaps.cc
  completeness/verdict_gaps.cc)
target_link_libraries(probe_common PRIVATE Iconv::Iconv utf8_range::utf8_validity hwy::hwy nlohmann_json::nlohmann_json)
target_include_directories(probe_common SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(probe_common PUBLIC PROBE_VERSION="${PROJECT_VERSION}")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(probe_digest_avx2 OBJECT digest.cc)
  probe_include_own_folder(probe_digest_avx2 PRIVATE)
  target_include_directories(probe_digest_avx2 SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
  target_compile_definitions(probe_digest_avx2 PRIVATE PROBE_DIGEST_FOR_AVX2)
  target_compile_options(probe_digest_avx2 PRIVATE -mavx2)
  target_sources(probe_common PRIVATE $<TARGET_OBJECTS:probe_digest_avx2>)
endif()

# Apart from the rest, so that the comparator links neither gRPC nor OpenSSL.
probe_library(probe_network
  SOURCES certificate.cc channel.cc client_tls.cc openssl_types.cc tls.cc trust.cc
  DEPS probe_common probe_grpc OpenSSL::Crypto absl::log_globals)

# msprobe's dump folders.
probe_library(probe_dump
  SOURCES dump/dump_writer.cc dump/elements.cc dump/json_text.cc dump/leaf_writer.cc
          dump/record_names.cc dump/record_text.cc dump/reported.cc dump/step_folder.cc
          dump/tensor_folder.cc dump/torch_file_writer.cc dump/numpy_file_writer.cc
          dump/dump_folders.cc dump/job_files.cc dump/sign_files.cc
  DEPS probe_common absl::node_hash_set
  PCH ${PROBE_PCH_BASE})
target_link_libraries(probe_dump PRIVATE ${LIBZIP_LIBRARY} nlohmann_json::nlohmann_json)
target_include_directories(probe_dump SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})

probe_library(probe_dump_reader
  SOURCES dump/dump_reader.cc dump/json_reader.cc dump/leaf_reader.cc
          dump/numpy_file_reader.cc dump/pickle.cc dump/record_reader.cc dump/torch_file_reader.cc
          dump/json_stream.cc dump/side_files.cc
  DEPS probe_dump nlohmann_json::nlohmann_json
  PCH ${PROBE_PCH_BASE} <nlohmann/json.hpp>)
target_link_libraries(probe_dump_reader PRIVATE libdeflate::libdeflate_shared)
target_include_directories(probe_dump_reader SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})

# For capture, which may use only the headers that need no library.
add_library(probe_common_headers INTERFACE)
probe_include_own_folder(probe_common_headers INTERFACE)

# Uploads in files.
probe_library(probe_stream SOURCES stream_file.cc stream_folder.cc DEPS probe_common)
