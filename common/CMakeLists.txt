# One library for each folder, from the lowest layer up.

# Text, files, quantities and digests. It knows nothing of probe's records.
probe_library(probe_base FOLDER base
  DEPS protobuf::libprotobuf absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::status
       absl::status_macros absl::statusor absl::strings absl::str_format absl::synchronization
       absl::time
  PRIVATE hwy::hwy utf8_range::utf8_validity)
target_include_directories(probe_base SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_definitions(probe_base PUBLIC PROBE_VERSION="${PROJECT_VERSION}")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_library(probe_digest_avx2 OBJECT base/digest.cc)
  probe_include_own_folder(probe_digest_avx2 PRIVATE base)
  target_include_directories(probe_digest_avx2 SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
  target_compile_definitions(probe_digest_avx2 PRIVATE PROBE_DIGEST_FOR_AVX2)
  target_compile_options(probe_digest_avx2 PRIVATE -mavx2)
  target_sources(probe_base PRIVATE $<TARGET_OBJECTS:probe_digest_avx2>)
endif()

# What is known about each operator. It needs only the standard library, so capture can use it.
probe_library(probe_operators FOLDER operators)

# The headers that capture and the judge share, which need torch and no other library.
add_library(probe_torch_headers INTERFACE)
probe_include_own_folder(probe_torch_headers INTERFACE torch)
target_link_libraries(probe_torch_headers INTERFACE probe_operators)

# A recorded call: its validation, dtypes, layouts, statistics and names, and files of calls.
probe_library(probe_record FOLDER record
  DEPS probe_base probe_operators probe_proto PRIVATE hwy::hwy PCH ${PROBE_PCH_BASE})

# What an answer did not see.
probe_library(probe_completeness FOLDER completeness DEPS probe_record PCH ${PROBE_PCH_BASE})

# The files that users type.
probe_library(probe_config FOLDER config
  DEPS probe_record PRIVATE Iconv::Iconv nlohmann_json::nlohmann_json PCH ${PROBE_PCH_BASE})

# Prints the views of proto/probe/view as JSON and as CSV.
probe_library(probe_view FOLDER view DEPS probe_base probe_view_proto PRIVATE nlohmann_json::nlohmann_json)

# A backup's folder, and the report of a store's check.
probe_library(probe_backup FOLDER backup DEPS probe_view)

# gRPC channels, with mutual TLS.
probe_library(probe_net FOLDER net DEPS probe_config probe_grpc OpenSSL::Crypto absl::log_globals)
