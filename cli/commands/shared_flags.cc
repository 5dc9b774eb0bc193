#include "cli/commands/shared_flags.h"

#include "absl/strings/str_replace.h"
#include "common/base/text.h"

namespace probe {

void AddList(CLI::App& command, const std::string& flag, const std::string& help,
             const std::function<bool(const std::string&)>& take) {
  const auto take_all = [=](const std::vector<std::string>& items) {
    for (const std::string& item : items) {
      if (!take(item))
        throw CLI::ValidationError(flag, absl::StrCat("\"", item, "\" is not valid. ", help));
    }
  };
  command.add_option_function<std::vector<std::string>>(flag, take_all, help)
      ->delimiter(',')
      ->allow_extra_args(false);
}

void AddRunName(CLI::App& command, std::string& run) {
  command.add_option("RUN", run, "The run's name, or NAME@JOB for one of its earlier jobs")
      ->required();
}

void AddCallChoice(CLI::App& command, CallChoice& choice) {
  AddRunName(command, choice.run);
  command.add_option("CALL", choice.call, "The call's id, such as 0:0:512, or its name")
      ->required();
  AddPlaceFilters(command, choice.filter);
}

void AddPlaceFilters(CLI::App& command, v1::Filter& filter) {
  AddNumbers(command, "--rank", "ranks", *filter.mutable_ranks());
  AddNumbers(command, "--step", "steps", *filter.mutable_steps());
  AddNumbers(command, "--attempt", "attempts of each rank", *filter.mutable_attempts());
}

void AddCallFilters(CLI::App& command, v1::Filter& filter) {
  AddList(command, "--op,--operator", "Only these operators: aten::sum.dim_IntList, sum, *norm*",
          [&filter](const std::string& op) { return filter.add_ops(ValidUtf8(op)), true; });
  AddList(command, "--module", "Only calls in modules whose names contain one of these",
          [&filter](const std::string& part) { return filter.add_modules(ValidUtf8(part)), true; });
  AddPlaceFilters(command, filter);
}

void AddVerdictFilter(CLI::App& command, v1::Filter& filter) {
  AddList(command, "--verdict", "List the calls with these verdicts: " + AllWords<v1::Outcome>(),
          [&filter](const std::string& word) {
            const std::optional<v1::Outcome> outcome = FromWord<v1::Outcome>(word);
            if (outcome) filter.add_outcomes(*outcome);
            return outcome.has_value();
          });
  command.get_option("--verdict")
      ->type_name("{" + absl::StrReplaceAll(AllWords<v1::Outcome>(), {{" ", ""}}) + "}");
}

void AddAcceptedGaps(CLI::App& command, GapKinds& kinds) {
  AddList(command, "--accept-gaps",
          "Exit with 0 in spite of these kinds of gap: " + AcceptableGapWords(),
          [&kinds](const std::string& word) {
            const absl::StatusOr<GapKind> kind = AcceptableGap(word);
            if (kind.ok()) kinds.insert(*kind);
            return kind.ok();
          });
  command.get_option("--accept-gaps")
      ->type_name("{" + absl::StrReplaceAll(AcceptableGapWords(), {{" ", ""}}) + "}");
}

void AddDiagnosisOptions(CLI::App& command, DiagnosisOptions& options) {
  command.add_option("RUN,-i,--input_path", options.run, "A run's name, or a dump's folder")
      ->required();
  AddPlaceFilters(command, options.filter);
  AddAcceptedGaps(command, options.accepted);
  command.add_flag("--json", options.json, "One JSON object for each finding");
}

void AddPairingFlags(CLI::App& command, v1::CompareOptions& options,
                     std::optional<std::string>& layer_mapping) {
  AddNumbers(command, "--rank", "ranks", *options.mutable_ranks());
  AddNumbers(command, "--step", "steps", *options.mutable_steps());
  command.add_flag_callback(
      "--exact", [&] { options.set_exact(true); }, "Put nothing down to rounding");
  command.add_flag_callback(
      "-f,--fuzzy_match", [&] { options.set_fuzzy_match(true); },
      "Pair modules whatever their classes");
  command
      .add_option_function<std::string>(
          "-lm,--layer_mapping", [&](const std::string& file) { layer_mapping = file; },
          "A YAML file that says how the reference names each class's children")
      ->expected(0, 1);
}

}  // namespace probe
