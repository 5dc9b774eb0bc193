#include "cli/commands/compare_grads/similarity_files.h"

#include <unistd.h>

#include <numeric>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "common/base/child_process.h"
#include "common/base/csv_file.h"
#include "msprobe/dump/sign_files.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
using gradients::Series;
using nlohmann::json;

constexpr size_t kOwnPictures = 12;

CsvFile::Row RowOf(std::string_view name, const Series& series) {
  CsvFile::Row row = {CsvText(name)};
  for (const std::optional<double>& value : series) row.push_back(value ? json(*value).dump() : "");
  return row;
}

json JsonOf(const Series& series) {
  json values = json::array();
  for (const std::optional<double>& value : series) values.push_back(value ? json(*value) : json());
  return values;
}

std::string PictureName(const std::string& parameter) {
  // The summary's own picture has that name.
  return (parameter == "summary" ? "%73ummary" : ParameterStem(parameter)) + "_similarities.png";
}

}  // namespace

absl::Status WriteSimilarities(const gradients::Similarities& similarities,
                               const fs::path& folder) {
  ABSL_RETURN_IF_ERROR(MakeFolder(folder));
  CsvFile::Row header = {"step"};
  for (const uint64_t step : similarities.steps) header.push_back(absl::StrCat(step));
  CsvFile file(folder / "similarities.csv", header);
  for (const auto& [name, series] : similarities.parameters) file.Add(RowOf(name, series));
  file.Add(RowOf("summary", similarities.summary));
  return file.Flush();
}

void Pictures::Add(const gradients::Similarities& similarities, const fs::path& folder, bool all) {
  const auto& parameters = similarities.parameters;
  json rows = json::array();
  std::vector<std::pair<size_t, double>> urgency;  // The lower, the sooner it gets a picture.
  for (const auto& [name, series] : parameters) {
    rows.push_back(
        {{"name", Printable(name)}, {"series", JsonOf(series)}, {"marks", json::array()}});
    double least = INFINITY;
    for (const std::optional<double>& value : series)
      least = std::min(least, value.value_or(least));
    urgency.emplace_back(SIZE_MAX, least);
  }
  for (size_t i = 0; i < similarities.findings.size(); ++i) {
    const gradients::Finding& finding = similarities.findings[i];
    rows[finding.parameter]["marks"].push_back(finding.step);
    urgency[finding.parameter].first = std::min(urgency[finding.parameter].first, i);
  }
  std::vector<size_t> order(parameters.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t place) { return urgency[place]; });
  if (!all) order.resize(std::min(order.size(), kOwnPictures));
  json chosen = json::array();
  for (const size_t place : order) chosen.push_back({place, PictureName(parameters[place].name)});
  // In hexadecimal, since a path need not be UTF-8.
  ranks_.push_back({{"folder", absl::BytesToHexString((folder / "similarities_picture").string())},
                    {"steps", similarities.steps},
                    {"summary", JsonOf(similarities.summary)},
                    {"parameters", std::move(rows)},
                    {"chosen", std::move(chosen)}});
}

absl::Status Pictures::Draw(const std::string& python, const fs::path& scratch) const {
  const fs::path stem = scratch / absl::StrCat(".pictures-", getpid());
  const fs::path job = stem.string() + ".json", log = stem.string() + ".log";
  const absl::Cleanup tidy = [&] {
    std::error_code ignored;
    fs::remove(job, ignored);
    fs::remove(log, ignored);
  };
  ABSL_RETURN_IF_ERROR(WriteFile(job, ranks_.dump()));
  const fs::path script = ProgramFolder().parent_path() / "share/probe/gradient_plots.py";
  ABSL_ASSIGN_OR_RETURN(const auto child,
                        ChildProcess::Start({{python, script, fs::absolute(job)}, log}));
  if (child->Kill(absl::InfiniteDuration()) == "exited with status 0") return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat(python, ": ", child->LastWords()));
}

}  // namespace probe
