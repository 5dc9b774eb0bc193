# Metrics and rules on plain buffers; no torch.
probe_library(probe_comparator
  SOURCES error_sums.cc errors.cc policy.cc profile.cc remarks.cc
          scratch_results.cc standard_metrics.cc standards.cc
  DEPS probe_common)
target_link_libraries(probe_comparator PRIVATE hwy::hwy)

# Runs, as the analyses read them.
probe_library(probe_sources
  SOURCES purposes.cc run_source.cc sources/folder_source.cc sources/paged_source.cc
  DEPS probe_comparator probe_dump_reader
  PCH ${PROBE_PCH_BASE} <nlohmann/json.hpp>)

# One run against another.
probe_library(probe_compare
  SOURCES compare/alignment.cc compare/compare.cc compare/difference.cc compare/divergences.cc
          compare/exemptions.cc compare/layer_names.cc compare/leaves.cc compare/origins.cc
          compare/pairing.cc compare/places.cc compare/records.cc compare/rounding.cc
          compare/settings.cc compare/tracer.cc compare/tracer_asides.cc compare/tracer_rows.cc
          compare/wording.cc
          gradients/gradient_folder.cc gradients/similarity.cc
  DEPS probe_sources
  PCH ${PROBE_PCH_BASE} <absl/container/flat_hash_set.h> <probe/v1/query.pb.h>)
target_link_libraries(probe_compare PRIVATE ZLIB::ZLIB)

# The first NaN, and ranks against each other.
probe_library(probe_diagnosis
  SOURCES diagnosis/byte_check.cc diagnosis/collective_judge.cc diagnosis/exchange.cc
          diagnosis/first_nan.cc diagnosis/jobs.cc diagnosis/meeting.cc diagnosis/nan_trace.cc
          diagnosis/rank_check.cc diagnosis/replicas.cc diagnosis/statistics_check.cc
  DEPS probe_sources
  PCH ${PROBE_PCH_BASE} <probe/v1/diagnosis.pb.h>)

# One step as a tree.
probe_library(probe_graph
  SOURCES graph/builder.cc graph/graph.cc graph/marks.cc graph/micro_steps.cc graph/nesting.cc
          graph/outline.cc graph/partners.cc graph/shelf.cc
  DEPS probe_compare probe_diagnosis
  PCH ${PROBE_PCH_BASE} <absl/container/flat_hash_set.h> <probe/v1/compare.pb.h>)

if(NOT PROBE_WITH_TORCH)
  return()
endif()

# A record in, a verdict out.
probe_library(probe_judge
  SOURCES formulas/activations.cc formulas/arguments.cc formulas/attention.cc
          formulas/attention_math.cc formulas/formulas.cc formulas/fsdp.cc
          formulas/normalisation.cc formulas/npu.cc formulas/npu_attention.cc formulas/optimizers.cc
          formulas/products.cc
          judge/call_parts.cc judge/error_data.cc judge/error_patterns.cc judge/error_variants.cc
          judge/evidence.cc judge/examination.cc judge/expectation.cc judge/invocation.cc
          judge/judge.cc judge/memory_checks.cc judge/random_checks.cc judge/recording.cc
          judge/reference.cc judge/sensitivity.cc judge/ties.cc judge/tolerance.cc judge/traits.cc
          judge/guest.cc judge/intermediate_noise.cc judge/known_inaccuracies.cc
  DEPS probe_comparator probe::torch
  PCH ${PROBE_PCH_BASE} <ATen/ATen.h> <ATen/core/dispatch/Dispatcher.h>)
