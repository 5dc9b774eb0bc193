#include "cli/commands/monitor/options.h"

#include <map>

#include "cli/commands/shared_flags.h"
#include "common/base/text.h"

namespace probe {
namespace {

using Stream = v1::Reading::Stream;

// Also by the prefix of its CSV files.
std::optional<Stream> StreamNamed(const std::string& word) {
  const std::map<std::string, Stream> prefixes = {
      {"actv", v1::Reading::STREAM_ACTIVATION},
      {"actv_grad", v1::Reading::STREAM_ACTIVATION_GRADIENT},
      {"grad_unreduced", v1::Reading::STREAM_UNREDUCED_GRADIENT},
      {"grad_reduced", v1::Reading::STREAM_REDUCED_GRADIENT},
      {"param_origin", v1::Reading::STREAM_WEIGHT_BEFORE},
      {"param_updated", v1::Reading::STREAM_WEIGHT_AFTER}};
  const auto found = prefixes.find(word);
  return found == prefixes.end() ? FromWord<Stream>(word) : found->second;
}

// Text that is not UTF-8 names nothing, and cannot be sent.
void AddTexts(CLI::App& command, const std::string& flag, const std::string& help,
              google::protobuf::RepeatedPtrField<std::string>& field) {
  AddList(command, flag, help, [&field](const std::string& text) {
    *field.Add() = text;
    return !text.empty() && ValidUtf8(text) == text;
  });
}

}  // namespace

void AddMonitorOptions(CLI::App& command, MonitorOptions& options, const std::string& row) {
  v1::MonitorFilter& filter = options.filter;
  command.add_option("RUN", options.run, "The run's name")->required();
  AddList(command, "--stream", "Only these streams: " + AllWords<Stream>(),
          [&filter](const std::string& word) {
            const std::optional<Stream> stream = StreamNamed(word);
            if (stream) filter.add_streams(*stream);
            return stream.has_value();
          });
  AddTexts(command, "--name",
           "Only the tensors with these names or dotted parts; * matches anything",
           *filter.mutable_names());
  AddNumbers(command, "--rank", "ranks", *filter.mutable_ranks());
  AddList(command, "--step", "Only these steps, such as 0,4-6", [&filter](const std::string& item) {
    const std::optional<Selection::Range> range = Selection::ParseRange(item);
    if (!range) return false;
    v1::MonitorFilter::Steps& steps = *filter.add_steps();
    steps.set_first(range->first);
    steps.set_last(range->last);
    return true;
  });
  AddNumbers(command, "--attempt", "attempts of each rank", *filter.mutable_attempts());
  command.add_flag("--all", options.all, "List every " + row);
  command.add_flag("--follow", options.follow, "List them as they arrive, until the job ends");
  command.add_flag("--json", options.json, "One JSON object for each " + row);
  command.add_option("--csv", options.csv_file, "Write every " + row + " to this file");
}

}  // namespace probe
