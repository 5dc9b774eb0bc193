// `probe compare-grads` finds where the gradients of two runs of grad_probe part.
// docs/gradients.md describes it.

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "cli/commands/commands.h"
#include "cli/commands/compare_grads/similarity_files.h"
#include "cli/terminal/problems.h"
#include "cli/terminal/progress.h"
#include "cli/terminal/views.h"
#include "common/config/python_command.h"
#include "msprobe/gradients/gradient_folder.h"

namespace probe {
namespace {

struct CompareGradsCommand {
  // Two values of dump_path, or two ranks' folders.
  std::string first;
  std::string second;
  std::string output;  // The folder for the tables and the pictures; empty for none.
  gradients::Limits limits;
  bool pictures = true;
  bool all_pictures = false;
  std::string python = DefaultPython();
  bool json = false;
};

namespace fs = std::filesystem;
using Kind = gradients::Finding::Kind;

constexpr size_t kListedFindings = 10;

struct RankPair {
  uint64_t rank = 0;
  fs::path first, second;
  std::string subfolder;  // Of the output.
};

struct Found {
  uint64_t rank = 0;
  std::string name;
  gradients::Finding finding;
};

struct Totals {
  std::vector<Found> found;
  uint64_t compared = 0, negligible = 0, unpaired_steps = 0;
  std::optional<double> least;  // Of the summaries.
};

const char* KindWord(Kind kind) {
  return kind == Kind::kNotFinite   ? "not_finite"
         : kind == Kind::kMissing   ? "missing"
         : kind == Kind::kDirection ? "direction"
                                    : "magnitude";
}

// What a rank's folder says its rank is; 0 if its name does not.
uint64_t RankOf(const fs::path& folder) {
  std::error_code ignored;
  for (const auto& [rank, path] : gradients::RankFolders(folder / "..")) {
    if (fs::equivalent(path, folder, ignored)) return rank;
  }
  return 0;
}

absl::StatusOr<std::vector<RankPair>> PairRanks(const fs::path& first, const fs::path& second) {
  const auto firsts = gradients::RankFolders(first), seconds = gradients::RankFolders(second);
  const auto is_rank = [](const fs::path& folder) { return !gradients::Summaries(folder).empty(); };
  for (const fs::path& folder : {first, second}) {
    if (is_rank(folder) || !gradients::RankFolders(folder).empty()) continue;
    std::error_code ignored;
    return absl::NotFoundError(absl::StrCat(
        folder.string(),
        fs::is_directory(folder, ignored)
            ? " has neither folders rank<r> nor files grad_summary_<step>.csv of task grad_probe"
            : " is no folder"));
  }
  if (is_rank(first) && is_rank(second)) return std::vector{RankPair{RankOf(first), first, second}};
  if (is_rank(first) || is_rank(second)) {
    return absl::InvalidArgumentError(
        absl::StrCat((is_rank(first) ? first : second).string(),
                     " is one rank's folder and the other is not; give two of a kind"));
  }
  std::vector<RankPair> pairs;
  for (const auto& [rank, folder] : firsts) {
    if (!seconds.contains(rank)) continue;
    pairs.push_back({rank, folder, seconds.at(rank), folder.filename()});
  }
  if (pairs.empty()) {
    return absl::NotFoundError(
        absl::StrCat(first.string(), " and ", second.string(), " have no rank in common"));
  }
  if (const size_t alone = firsts.size() + seconds.size() - 2 * pairs.size(); alone > 0) {
    Note("not compared: ", Counted(alone, "rank"), " that only one run has");
  }
  return pairs;
}

void Add(uint64_t rank, const gradients::Similarities& similarities, Totals& totals) {
  for (const gradients::Finding& finding : similarities.findings) {
    totals.found.push_back({rank, similarities.parameters[finding.parameter].name, finding});
  }
  totals.compared += similarities.compared;
  totals.negligible += similarities.negligible;
  totals.unpaired_steps += similarities.unpaired_steps;
  for (const std::optional<double>& value : similarities.summary) {
    if (value) totals.least = std::min(*value, totals.least.value_or(1));
  }
}

void PrintJsonLines(const Totals& totals) {
  for (const auto& [rank, name, finding] : totals.found) {
    view::GradientFinding row;
    row.set_name(name);
    row.set_rank(rank);
    row.set_step(finding.step);
    row.set_kind(KindWord(finding.kind));
    row.set_reason(finding.reason);
    if (finding.similarity) row.set_similarity(*finding.similarity);
    PrintJson(row);
  }
  if (totals.unpaired_steps > 0) {
    Note("not compared: ", Counted(totals.unpaired_steps, "step"), " that only one run has");
  }
}

void PrintVerdict(const Totals& totals, bool whole) {
  if (totals.found.empty()) {
    Print(totals.compared == 0 ? "No gradient was compared"
          : whole              ? "The gradients agree"
                               : "The gradients that could be compared agree");
  } else {
    Print("The gradients part at step ", totals.found.front().finding.step);
    std::vector<std::vector<std::string>> rows = {{"STEP", "RANK", "PARAMETER", "FINDING"}};
    for (size_t i = 0; i < std::min(totals.found.size(), kListedFindings); ++i) {
      const auto& [rank, name, finding] = totals.found[i];
      rows.push_back({absl::StrCat(finding.step), absl::StrCat(rank), name,
                      absl::StrCat(Spaced(KindWord(finding.kind)), ": ", finding.reason)});
    }
    PrintTable(rows);
    if (totals.found.size() > kListedFindings) {
      Print("... and ", WithCommas(totals.found.size() - kListedFindings),
            " more; --json lists them all");
    }
  }
  if (totals.least) {
    Print(Counted(totals.compared, "pair"), " of gradients compared; in the worst step ",
          absl::StrFormat("%.4g", 100 * *totals.least), "% of all signs agree");
  }
  if (totals.negligible > 0) {
    Print("Not judged: ", Counted(totals.negligible, "pair"), " as small as rounding errors");
  }
  if (totals.unpaired_steps > 0) {
    Print("Not compared: ", Counted(totals.unpaired_steps, "step"), " that only one run has");
  }
}

absl::StatusOr<Exit> RunCompareGrads(const CompareGradsCommand& command) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<RankPair> pairs,
                        PairRanks(command.first, command.second));
  Problems problems;
  Totals totals;
  Pictures pictures;
  bool any = false;
  for (const RankPair& pair : pairs) {
    Progress progress;
    const absl::StatusOr<gradients::Similarities> similarities = gradients::CompareRanks(
        pair.first, pair.second, command.limits,
        {.problem = std::ref(problems), .begins_step = [&](uint64_t step) {
           progress.Show(absl::StrCat("comparing rank ", pair.rank, ", step ", step));
         }});
    if (!similarities.ok()) {
      if (pairs.size() == 1) return similarities.status();
      problems(similarities.status().message());
      continue;
    }
    Add(pair.rank, *similarities, totals);
    if (command.output.empty()) continue;
    const fs::path folder = fs::path(command.output) / pair.subfolder;
    ABSL_RETURN_IF_ERROR(WriteSimilarities(*similarities, folder));
    if (command.pictures) pictures.Add(*similarities, folder, command.all_pictures);
    any = true;
  }
  if (any && command.pictures) {
    const Progress progress("drawing");
    if (const absl::Status drawn = pictures.Draw(command.python, command.output); !drawn.ok()) {
      Note("the pictures were not drawn: ", drawn.message());
    }
  }
  if (any) Note("wrote ", command.output);
  const bool whole = problems.Finish() == 0;
  std::ranges::stable_sort(totals.found, {}, [](const Found& found) {
    return std::tuple(found.finding.step, found.finding.kind, found.finding.similarity);
  });
  command.json ? PrintJsonLines(totals) : PrintVerdict(totals, whole);
  if (!totals.found.empty()) return Exit::kSomethingFound;
  if (whole && totals.compared == 0) return absl::NotFoundError("neither run has any gradient");
  return whole ? Exit::kNothingFound : Exit::kCouldNotTell;
}

}  // namespace

void AddCompareGradsCommand(CommandLine& line) {
  const CommandHelp help = {.name = "compare-grads",
                            .summary = "Find where the gradients of two runs of grad_probe part",
                            .examples = {{"Two runs, with the table and pictures",
                                          "compare-grads ./npu-grads ./gpu-grads -o output"}}};
  auto& options = line.Keep<CompareGradsCommand>();
  CLI::App& command = line.AddLocal(help, [&] { return RunCompareGrads(options); });
  command.add_option("FIRST", options.first, "A dump_path, or one rank's folder")->required();
  command.add_option("SECOND", options.second, "The other run's")->required();
  command.add_option("-o,--output", options.output,
                     "Write similarities.csv and its pictures to this folder");
  const auto add_share = [&](const std::string& flag, double& share, const std::string& help) {
    command.add_option_function<double>(
        flag,
        [flag, &share](double value) {
          if (std::isnan(value) || value < 0 || value > 1) {
            throw CLI::ValidationError(flag + " must be from 0 to 1");
          }
          share = value;
        },
        absl::StrCat(help, "; ", share, " by default"));
  };
  add_share("--least-at-first", options.limits.least_at_first,
            "The least similarity at a parameter's first step");
  add_share("--most-fall", options.limits.most_fall, "The most that it may fall in one step");
  add_share("--norm-tolerance", options.limits.norm_tolerance,
            "By what share of the greater two norms may differ");
  command.add_flag("--all-pictures", options.all_pictures, "Draw a picture of every parameter");
  command.add_flag_callback("--no-pictures", [&] { options.pictures = false; }, "Draw none");
  command.add_option("--python", options.python, "The interpreter that has matplotlib");
  command.add_flag("--json", options.json, "List the findings, one JSON object a line");
}

}  // namespace probe
