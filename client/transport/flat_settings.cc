#include "client/transport/flat_settings.h"

namespace probe {
namespace {

std::vector<const char*> Pointers(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), &std::string::c_str);
  return pointers;
}

}  // namespace

FlatSettings::FlatSettings(const ClientConfig& config, Dictionary& dictionary)
    : list_(Pointers(config.list)),
      tensor_list_(Pointers(config.tensor_list)),
      settings_{
          .task = config.task == "statistics"       ? PROBE_STATISTICS
                  : config.task == "structure"      ? PROBE_STRUCTURE
                  : config.task == "free_benchmark" ? PROBE_FREE_BENCHMARK
                  : config.task == "grad_probe"     ? PROBE_GRAD_PROBE
                                                    : PROBE_TENSORS,
          .level = config.level == "L0"    ? PROBE_L0
                   : config.level == "L1"  ? PROBE_L1
                   : config.level == "L2"  ? PROBE_L2
                   : config.level == "mix" ? PROBE_MIX
                                           : PROBE_DEBUG,
          .to_folder = config.to_dump_folder(),
          .follows_dataloader = config.follows_dataloader,

          .checksums = config.checksums,
          .forward = config.forward,
          .backward = config.backward,
          .inputs = config.inputs,
          .outputs = config.outputs,
          .budget = config.budget,
          .queue_bytes = config.queue_bytes,
          .recorder_bytes = config.recorder_bytes,
          .overflow_limit = config.overflow_limit,
          .first_step = static_cast<uint64_t>(config.first_step),
          .first_steps = static_cast<uint64_t>(config.first_steps),
          .last_step = config.steps.ranges.empty() ? UINT64_MAX : config.steps.ranges.back().last,
          .raises_on_fail = config.raises_on_fail,
          .reruns = config.reruns,
          .verdict_wait_seconds = absl::ToDoubleSeconds(config.verdict_limit),
          .list = list_.data(),
          .tensor_list = tensor_list_.data(),
          .tool_section = config.tool_section.c_str(),
          .dump_path = config.dump_path.c_str()} {
  for (size_t i = 0; i < config.scope.size(); ++i) {
    const ScopeEnd& end = config.scope[i];
    settings_.scope[i] = {{dictionary.Intern(end.name), end.index}, end.module, end.backward};
  }
}

}  // namespace probe
