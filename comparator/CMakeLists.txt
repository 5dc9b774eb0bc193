# Nothing here knows gRPC or RocksDB.

# Metrics, policies and msprobe's standards, on plain buffers. It needs no torch.
probe_library(probe_rules FOLDER rules DEPS probe_record PRIVATE hwy::hwy)

# Runs in, findings out: comparing two runs, diagnosing one, and a step's graph.
probe_library(probe_analysis FOLDER analysis
  DEPS probe_completeness probe_rules
  PRIVATE ZLIB::ZLIB
  PCH ${PROBE_PCH_BASE} <absl/container/flat_hash_set.h> <probe/v1/query.pb.h>)

if(NOT PROBE_WITH_TORCH)
  return()
endif()

# A call in, a verdict out.
probe_library(probe_judge FOLDER judge
  DEPS probe_rules probe_torch_headers probe::torch
  PCH ${PROBE_PCH_BASE} <ATen/ATen.h> <ATen/core/dispatch/Dispatcher.h>)
