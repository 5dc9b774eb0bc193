# msprobe's file formats.

# Reads and writes dump folders.
probe_library(probe_dump FOLDER dump
  DEPS probe_record absl::node_hash_set nlohmann_json::nlohmann_json
  PRIVATE ${LIBZIP_LIBRARY} libdeflate::libdeflate_shared
  PCH ${PROBE_PCH_BASE} <nlohmann/json.hpp>)
target_include_directories(probe_dump SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})

# The checkpoints that `compare` reads: safetensors, torch.save's files and distributed checkpoints.
probe_library(probe_checkpoint FOLDER checkpoint
  DEPS probe_analysis probe_dump PRIVATE libdeflate::libdeflate_shared)

# A dump folder, as the queries read it.
probe_library(probe_folder_shard FOLDER shard DEPS probe_dump probe_query)

# The folders of the task grad_probe, and their comparison.
probe_library(probe_gradients FOLDER gradients DEPS probe_analysis probe_dump)

# Reads and writes .xlsx files.
probe_library(probe_workbook FOLDER workbook
  DEPS probe_base PRIVATE ${LIBZIP_LIBRARY} pugixml::pugixml ZLIB::ZLIB)
target_include_directories(probe_workbook SYSTEM PRIVATE ${LIBZIP_INCLUDE_DIR})

# The tables that `compare` writes, and the mapping files that it reads.
probe_library(probe_compare_files FOLDER compare
  DEPS probe_analysis probe_config probe_dump probe_workbook
  PRIVATE yaml-cpp::yaml-cpp
  PCH ${PROBE_PCH_BASE} <probe/v1/compare.pb.h>)

# The .vis files of a model's graph.
probe_library(probe_vis FOLDER vis DEPS probe_compare_files)

# The CSV files of run_ut.
probe_library(probe_run_ut FOLDER run_ut DEPS probe_record)

# The JSON file of nan_analyze.
probe_library(probe_nan_analyze FOLDER nan_analyze DEPS probe_analysis probe_dump)
