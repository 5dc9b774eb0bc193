# msprobe's file formats.

# Reads and writes dump folders.
probe_library(probe_dump FOLDER dump
  DEPS probe_record absl::node_hash_set nlohmann_json::nlohmann_json
  PRIVATE ${LIBZIP_LIBRARY} libdeflate::libdeflate_shared
  PCH ${PROBE_PCH_BASE} <nlohmann/json.hpp>)
target_include_directories(probe_dump SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})

# A dump folder, as the queries read it.
probe_library(probe_folder_shard FOLDER shard DEPS probe_dump probe_query)

# The folders of the task grad_probe, and their comparison.
probe_library(probe_gradients FOLDER gradients DEPS probe_analysis probe_dump)
