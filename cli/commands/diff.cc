// `probe diff` compares two tensors, or two folders of them, element by element.
// docs/diagnosis.md describes it.

#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "cli/commands/commands.h"
#include "cli/commands/diff/difference.h"
#include "cli/commands/shared_flags.h"
#include "cli/terminal/problems.h"
#include "cli/terminal/tensor_text.h"
#include "cli/terminal/views.h"
#include "common/base/at_least.h"
#include "common/base/csv_file.h"
#include "common/base/files.h"
#include "common/record/record.h"
#include "common/record/reported.h"

namespace probe {
namespace {

struct DiffOptions : DifferenceOptions {
  TensorChoice left, right;  // With no names, they may be folders of files.
  bool save_text = false;
  std::string csv_folder;  // Empty: none.
  bool json = false;
};

namespace fs = std::filesystem;

std::string Outcome(const LoadedTensor& left, const LoadedTensor& right,
                    const TensorDifference& difference) {
  if (difference.identical) return "identical";
  const auto type = [](const LoadedTensor& t) {
    return DescribeTensor(t.tensor.dtype(), t.tensor.shape());
  };
  return absl::StrFormat(
      "%s%s of %s wrong; largest error %.7g, relative %.7g; cosine %.7g; judged with atol %.3g and "
      "rtol %.3g",
      type(left) == type(right) ? "" : type(left) + " against " + type(right) + "; ",
      WithCommas(difference.wrong), Counted(difference.count, "value"), difference.max_absolute,
      difference.max_relative, difference.cosine, difference.atol, difference.rtol);
}

void PrintAsJson(const LoadedTensor& left, const LoadedTensor& right,
                 const TensorDifference& difference) {
  view::TensorDifference row;
  row.set_left(left.name);
  row.set_right(right.name);
  row.set_close(difference.close());
  row.set_identical(difference.identical);
  row.set_count(difference.count);
  row.set_wrong(difference.wrong);
  row.set_atol(difference.atol);
  row.set_rtol(difference.rtol);
  row.set_max_absolute(difference.max_absolute);
  row.set_max_relative(difference.max_relative);
  row.set_cosine(difference.cosine);
  *row.mutable_left_summary() = ViewOf(left.tensor);
  *row.mutable_right_summary() = ViewOf(right.tensor);
  for (const int64_t index : difference.first_wrong) {
    view::TensorDifference::Element& element = *row.add_first_wrong();
    element.set_index(index);
    element.set_left(left.Number(index));
    element.set_right(right.Number(index));
  }
  PrintJson(row);
}

absl::StatusOr<Exit> DiffTensors(const Endpoint& endpoint, const DiffOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const LoadedTensor left, LoadTensor(endpoint, options.left));
  ABSL_ASSIGN_OR_RETURN(const LoadedTensor right, LoadTensor(endpoint, options.right));
  if (options.save_text) {
    if (!options.left.name.empty() || !options.right.name.empty()) {
      return absl::InvalidArgumentError(
          "-s writes beside two files; `probe tensor -o` saves a stored tensor");
    }
    ABSL_RETURN_IF_ERROR(SaveTensor(left, left.name + ".txt"));
    ABSL_RETURN_IF_ERROR(SaveTensor(right, right.name + ".txt"));
  }
  const TensorDifference difference = Compare(left, right, options);
  if (options.json) {
    PrintAsJson(left, right, difference);
  } else {
    Print("left   ", left.name, ": ", SummaryText(left.tensor));
    Print("right  ", right.name, ": ", SummaryText(right.tensor));
    Print(Outcome(left, right, difference));
    std::vector<std::vector<std::string>> rows = {{"index", "left", "right", "difference"}};
    for (const int64_t i : difference.first_wrong) {
      rows.push_back({left.Coordinates(i), left.Text(i), right.Text(i),
                      absl::StrFormat("%.7g", left.Number(i) - right.Number(i))});
    }
    if (rows.size() > 1) PrintTable(rows);
  }
  return difference.close() ? Exit::kNothingFound : Exit::kSomethingFound;
}

// By their paths below the folder, without the extension.
absl::StatusOr<std::multimap<std::string, fs::path>> TensorFiles(const fs::path& folder) {
  std::multimap<std::string, fs::path> files;
  std::error_code error;
  for (fs::recursive_directory_iterator at(folder, error), end; !error && at != end;
       at.increment(error)) {
    if (IsTensorFile(at->path()))
      files.emplace(at->path().lexically_relative(folder).replace_extension(), at->path());
  }
  if (error) return absl::ErrnoToStatus(error.value(), "cannot list " + folder.string());
  if (!files.empty()) return files;
  return absl::NotFoundError(
      absl::StrCat(folder.string(),
                   " has no .npy or .pt file; Ascend's raw kernel dumps must first be converted by "
                   "its own toolkit, with CANN's msaccucmp.py"));
}

// A file with no counterpart has an empty one.
absl::StatusOr<std::vector<std::pair<fs::path, fs::path>>> PairFiles(const DiffOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const auto left, TensorFiles(options.left.source));
  ABSL_ASSIGN_OR_RETURN(auto right, TensorFiles(options.right.source));
  const bool by_order =
      left.size() == right.size() &&
      std::ranges::none_of(left, [&](const auto& file) { return right.contains(file.first); });
  if (by_order) Note("no names agree, so the files are paired in sorted order");
  std::vector<std::pair<fs::path, fs::path>> pairs;
  for (const auto& [name, path] : left) {
    auto [other, end] = by_order ? std::pair(right.begin(), right.end()) : right.equal_range(name);
    const auto twin = std::find_if(
        other, end, [&](const auto& file) { return file.second.extension() == path.extension(); });
    if (!by_order && twin != end) other = twin;
    pairs.emplace_back(path, other == end ? fs::path() : other->second);
    if (other != end) right.erase(other);
  }
  for (const auto& [name, path] : right) pairs.emplace_back(fs::path(), path);
  return pairs;
}

absl::StatusOr<Exit> DiffFolders(const DiffOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const auto pairs, PairFiles(options));
  std::string csv =
      "NPU File Name,Bench File Name,Mean,Bench Mean,Md5 Consistency,Max Abs Error,Max Relative "
      "Error\r\n";
  Problems problems;
  int64_t differing = 0, alone = 0;
  const auto show = [&](int64_t& count, const auto&... words) {
    if (++count <= options.shown && !options.json) Print(words...);
  };
  for (const auto& [left_path, right_path] : pairs) {
    if (left_path.empty() || right_path.empty()) {
      show(alone, left_path.string(), right_path.string(), ": has no counterpart");
      view::UnpairedFile row;
      row.set_left(left_path.string());
      row.set_right(right_path.string());
      if (options.json) PrintJson(row);
      continue;
    }
    const absl::StatusOr<LoadedTensor> left = LoadTensorFile(left_path),
                                       right = LoadTensorFile(right_path);
    if (!left.ok() || !right.ok()) {
      problems((left.ok() ? right : left).status().message());
      continue;
    }
    const TensorDifference difference = Compare(*left, *right, options);
    if (options.json) PrintAsJson(*left, *right, difference);
    if (!difference.close()) show(differing, left->name, ": ", Outcome(*left, *right, difference));
    absl::StrAppendFormat(&csv, "%s,%s,%.9g,%.9g,%s,%.9g,%.9g\r\n", CsvText(left->name),
                          CsvText(right->name), Report(left->tensor).mean(),
                          Report(right->tensor).mean(), difference.identical ? "True" : "False",
                          difference.max_absolute, difference.max_relative);
  }
  const uint64_t unread = problems.Finish();
  const std::string counts = absl::StrCat(
      Counted(pairs.size() - alone - unread, "pair"), " of files compared: ", WithCommas(differing),
      " differ; ", Counted(alone, "file"), " with no counterpart");
  options.json ? Note(counts) : Print(counts);
  if (!options.csv_folder.empty()) {
    const fs::path path = fs::path(options.csv_folder) /
                          absl::StrCat("batch_compare_", absl::ToUnixSeconds(absl::Now()), ".csv");
    ABSL_RETURN_IF_ERROR(MakeFolder(options.csv_folder));
    ABSL_RETURN_IF_ERROR(WriteFile(path, csv));
    Note("wrote ", path.string());
  }
  return differing + alone > 0 ? Exit::kSomethingFound
         : unread > 0          ? Exit::kCouldNotTell
                               : Exit::kNothingFound;
}

absl::StatusOr<Exit> RunDiff(const Endpoint& endpoint, DiffOptions options) {
  std::error_code ignored;
  TensorChoice &left = options.left, &right = options.right;
  if (left.name.empty() && fs::is_directory(left.source, ignored) &&
      fs::is_directory(right.source, ignored)) {
    return DiffFolders(options);
  }
  if (right.name.empty()) right.name = left.name;
  for (TensorChoice* choice : {&left, &right}) {
    if (IsTensorFile(choice->source)) choice->name.clear();
  }
  if (right.filter.ranks().empty()) *right.filter.mutable_ranks() = left.filter.ranks();
  if (right.filter.steps().empty()) *right.filter.mutable_steps() = left.filter.steps();
  *right.filter.mutable_attempts() = left.filter.attempts();
  return DiffTensors(endpoint, options);
}

}  // namespace

void AddDiffCommand(CommandLine& line) {
  const CommandHelp help = {
      .name = "diff",
      .summary = "Compare two tensors, or two folders of .npy and .pt files",
      .examples = {{"Two files", "diff mine.pt golden.npy --rtol 1e-5"},
                   {"One tensor in two runs",
                    "diff new old Functional.linear.0.forward.output.0 --step 3"}}};
  auto& options = line.Keep<DiffOptions>();
  CLI::App& command = line.AddWithEndpoint(
      help, [&](const Endpoint& endpoint) { return RunDiff(endpoint, options); });
  command.alias("cn")->alias("vc");
  command.allow_non_standard_option_names();
  command
      .add_option("LEFT,-m,--my_dump_path", options.left.source,
                  "A .npy or .pt file, a folder of them, a run or a dump")
      ->required();
  command
      .add_option("RIGHT,-g,--golden_dump_path", options.right.source, "Likewise, the reference")
      ->required();
  command.add_option("TENSOR", options.left.name, "The tensor's name in a run or a dump");
  command.add_option("RIGHT_TENSOR", options.right.name, "That of the right one, if it is another");
  AddPlaceFilters(command, options.left.filter);
  AddNumbers(command, "--right-rank", "ranks on the right", *options.right.filter.mutable_ranks());
  AddNumbers(command, "--right-step", "steps on the right", *options.right.filter.mutable_steps());
  command.add_option("-al,--atol", options.atol, "The absolute tolerance")
      ->check(AtLeast(0))
      ->capture_default_str();
  command.add_option("-rl,--rtol", options.rtol, "The relative tolerance")
      ->check(AtLeast(0))
      ->capture_default_str();
  command.add_option("-p,--print", options.shown, "How many wrong values, or files, to print")
      ->check(AtLeast(0))
      ->capture_default_str();
  command.add_flag("-s,--save", options.save_text, "Write each of two files as text, beside it");
  command.add_option("-out,--output_path,--output", options.csv_folder,
                     "For two folders, write msprobe's batch_compare file here");
  command.add_flag("--json", options.json, "One JSON object for each pair");
}

}  // namespace probe
