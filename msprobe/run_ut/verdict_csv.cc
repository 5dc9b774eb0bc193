#include "msprobe/run_ut/verdict_csv.h"

#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/csv_file.h"
#include "common/base/text.h"
#include "common/record/dtype.h"
#include "common/record/verdict.h"
#include "common/record/verdict_text.h"

namespace probe {
namespace {

using Row = std::vector<std::string>;

constexpr std::string_view kBlank = " ";

struct Words {
  const char* english;
  const char* chinese;
  const char* In(bool in_chinese) const { return in_chinese ? chinese : english; }
};

// A figure of the three-way details, and the column of its status if it has one.
struct CriterionColumn {
  const char* criterion;
  Words value;
  Words status;
};

constexpr std::array<CriterionColumn, 13> kCriteria = {{
    {"small_value_ratio",
     {"Small Value Error Ratio", "小值域错误比值"},
     {"Small Value Status", "小值域判定结果"}},
    {"rmse_ratio", {"RMSE Ratio", "均方根误差比值"}, {"RMSE Status", "均方根误差判定结果"}},
    {"max_relative_ratio",
     {"Max Relative Error Ratio", "相对误差最大值比值"},
     {"Max Relative Error Status", "相对误差最大值判定结果"}},
    {"mean_relative_ratio",
     {"Mean Relative Error Ratio", "相对误差平均值比值"},
     {"Mean Relative Error Status", "相对误差平均值判定结果"}},
    {"error_balance",
     {"Error Balance Ratio", "误差均衡性比值"},
     {"Error Balance Status", "误差均衡性判定结果"}},
    {"non_finite_errors",
     {"Inf/NaN Error Rate", "inf/nan错误率"},
     {"Inf/NaN Status", "inf/nan判定结果"}},
    {"relative_errors",
     {"Relative Error Rate", "相对误差错误率"},
     {"Relative Error Status", "相对误差判定结果"}},
    {"absolute_errors",
     {"Absolute Error Rate", "绝对误差错误率"},
     {"Absolute Error Status", "绝对误差判定结果"}},
    {"error_rate",
     {"Binary Error Rate", "二进制一致错误率"},
     {"Binary Status", "二进制一致错误率判定结果"}},
    {"mean_ulp", {"Mean ULP Error", "ULP误差平均值"}, {}},
    {"ulp_errors", {"ULP Error Rate", "ULP误差大于阈值占比"}, {}},
    {"ulp_errors_ratio",
     {"ULP Error Rate Ratio", "ULP误差大于阈值占比比值"},
     {"ULP Status", "ULP误差判定结果"}},
    {"within_thousandth",
     {"Within 1/1000", "双千指标"},
     {"Within 1/1000 Status", "双千指标判定结果"}},
}};

using Metrics = v1::StandardMetrics;
struct MetricColumn {
  double (Metrics::*metric)() const;
  Words header;
};

constexpr std::array<MetricColumn, 17> kMetrics = {{
    {&Metrics::cosine, {"Cosine Similarity", "余弦相似度"}},
    {&Metrics::max_absolute, {"Max Absolute Error", "最大绝对误差"}},
    {&Metrics::within_hundredth, {"Within 1/100", "双百指标"}},
    {&Metrics::within_thousandth, {"Within 1/1000", "双千指标"}},
    {&Metrics::within_ten_thousandth, {"Within 1/10000", "双万指标"}},
    {&Metrics::error_rate, {"Binary Error Rate", "二进制一致错误率"}},
    {&Metrics::error_balance, {"Error Balance", "误差均衡性"}},
    {&Metrics::rmse, {"RMSE", "均方根误差"}},
    {&Metrics::small_value_errors, {"Small Value Error Rate", "小值域错误占比"}},
    {&Metrics::max_relative, {"Max Relative Error", "相对误差最大值"}},
    {&Metrics::mean_relative, {"Mean Relative Error", "相对误差平均值"}},
    {&Metrics::non_finite_errors, {"Inf/NaN Error Rate", "inf/nan错误率"}},
    {&Metrics::relative_errors, {"Relative Error Rate", "相对误差错误率"}},
    {&Metrics::absolute_errors, {"Absolute Error Rate", "绝对误差错误率"}},
    {&Metrics::max_ulp, {"Max ULP Error", "ULP误差最大值"}},
    {&Metrics::mean_ulp, {"Mean ULP Error", "ULP误差平均值"}},
    {&Metrics::ulp_errors, {"ULP Error Rate", "ULP误差大于阈值占比"}},
}};

std::string StandardName(v1::Standard standard, bool chinese) {
  static const std::map<v1::Standard, const char*> kChinese = {
      {v1::STANDARD_ABSOLUTE_THRESHOLD, "绝对阈值法"},
      {v1::STANDARD_BINARY, "二进制一致法"},
      {v1::STANDARD_ULP, "ULP误差比对法"},
      {v1::STANDARD_THOUSANDTH, "双千指标法"},
      {v1::STANDARD_ACCUMULATIVE, "累积误差比对法"},
      {v1::STANDARD_BENCHMARK, "标杆比对法"}};
  if (!kChinese.contains(standard)) return std::string(kBlank);
  return chinese ? kChinese.at(standard) : Spaced(Word(standard));
}

std::string Status(v1::Outcome outcome) {
  static const std::map<v1::Outcome, std::string_view> kWords = {{v1::OUTCOME_PASS, "pass"},
                                                                 {v1::OUTCOME_WARN, "Warning"},
                                                                 {v1::OUTCOME_FAIL, "error"},
                                                                 {v1::OUTCOME_SKIP, "SKIP"}};
  return std::string(kWords.contains(outcome) ? kWords.at(outcome) : kBlank);
}

std::string Number(double value) {
  return std::isnan(value) ? std::string(kBlank) : absl::StrFormat("%.14f", value);
}

Row TwoWayHeader(bool chinese) {
  Row row = {"API Name", "Bench Dtype", "DEVICE Dtype", "Shape"};
  for (const MetricColumn& column : kMetrics) row.emplace_back(column.header.In(chinese));
  row.insert(row.end(), {"Status", "Message"});
  return row;
}

Row ThreeWayHeader(bool chinese) {
  Row row = {"API Name"};
  for (const CriterionColumn& column : kCriteria) {
    row.emplace_back(column.value.In(chinese));
    if (column.status.english != nullptr) row.emplace_back(column.status.In(chinese));
  }
  row.insert(row.end(),
             {chinese ? "比对结果" : "Result", chinese ? "比对算法" : "Standard", "Message"});
  return row;
}

// What has no metrics, such as a wrong shape, has probe's own outcome under both rules.
v1::StandardCheck StandardsOf(const v1::OutputCheck& output) {
  if (output.has_standards()) return output.standards();
  v1::StandardCheck check;
  check.set_two_way(output.outcome());
  check.set_three_way(output.outcome());
  check.set_two_way_message(output.problem());
  check.set_three_way_message(output.problem());
  return check;
}

Row TwoWayRow(const std::string& name, const v1::OutputCheck& output,
              const v1::StandardCheck& check, bool wide) {
  const DTypeInfo& type = Info(output.dtype());
  const std::string_view reference = !wide || !type.floating() ? type.name
                                     : type.parts() == 2       ? "complex128"
                                                               : "float64";
  Row row = {name, absl::StrCat("torch.", reference), absl::StrCat("torch.", type.name),
             CsvText(absl::StrCat("(", absl::StrJoin(output.shape(), ", "),
                                  output.shape_size() == 1 ? ",)" : ")"))};
  for (const MetricColumn& column : kMetrics) {
    const bool known =
        check.has_device() &&
        (type.floating() ? column.metric != &Metrics::cosine || check.device().has_cosine()
                         : column.metric == &Metrics::error_rate);
    row.push_back(Number(known ? (check.device().*column.metric)() : NAN));
  }
  row.insert(row.end(), {Status(check.two_way()), CsvText(check.two_way_message())});
  return row;
}

Row ThreeWayRow(const std::string& name, const v1::StandardCheck& check, bool chinese) {
  Row row = {name};
  for (const CriterionColumn& column : kCriteria) {
    const auto found =
        std::ranges::find(check.criteria(), column.criterion, &v1::StandardCheck::Criterion::name);
    const bool there = found != check.criteria().end();
    row.push_back(Number(there ? found->value() : NAN));
    if (column.status.english != nullptr)
      row.push_back(Status(there ? found->outcome() : v1::OUTCOME_UNSPECIFIED));
  }
  row.insert(row.end(), {Status(check.three_way()), StandardName(check.standard(), chinese),
                         CsvText(check.three_way_message())});
  return row;
}

// One call's outcome under one rule: the worst of its outputs, leaving out those that were skipped.
class RollUp {
 public:
  void Add(v1::Outcome outcome, const std::string& message) {
    if (outcome == v1::OUTCOME_SKIP
            ? outcome_ != v1::OUTCOME_UNSPECIFIED
            : outcome_ != v1::OUTCOME_SKIP && Worse(outcome, outcome_) == outcome_) {
      return;
    }
    outcome_ = outcome;
    message_ = message;
  }

  // As in msprobe's online mode, each operator counts as a forward call.
  Row ToRow(const v1::Result& result) const {
    return {CsvText(result.name()), Status(outcome_),
            Status(outcome_ == v1::OUTCOME_SKIP ? outcome_ : v1::OUTCOME_UNSPECIFIED),
            CsvText(absl::StrCat("step ", result.step(), message_.empty() ? "" : ": ", message_))};
  }

  v1::Outcome outcome() const { return outcome_; }
  // Of all but a pass.
  std::string complaint() const { return outcome_ == v1::OUTCOME_PASS ? "" : message_; }

 private:
  v1::Outcome outcome_ = v1::OUTCOME_UNSPECIFIED;
  std::string message_;
};

class RankFiles {
 public:
  RankFiles(const std::string& folder, const std::string& suffix, bool chinese)
      : chinese_(chinese),
        files_{
            CsvFile(folder + "/accuracy_checking_result_" + suffix, ResultHeader("API name")),
            CsvFile(folder + "/accuracy_checking_details_" + suffix, TwoWayHeader(chinese)),
            CsvFile(folder + "/api_precision_compare_result_" + suffix, ResultHeader("API Name")),
            CsvFile(folder + "/api_precision_compare_details_" + suffix, ThreeWayHeader(chinese))} {
  }

  void Add(const v1::Result& result) {
    const v1::Verdict& verdict = result.verdict();
    RollUp two_way, three_way;
    for (int i = 0; i < verdict.outputs_size(); ++i) {
      const v1::StandardCheck check = StandardsOf(verdict.outputs(i));
      two_way.Add(check.two_way(), check.two_way_message());
      three_way.Add(check.three_way(), check.three_way_message());
      AddDetails(absl::StrCat(result.name(), ".forward.output.", i), verdict, verdict.outputs(i),
                 check);
    }
    if (verdict.outputs().empty()) {
      two_way.Add(verdict.outcome(), verdict.reason());
      three_way = two_way;
    }
    files_[0].Add(two_way.ToRow(result));
    files_[2].Add(three_way.ToRow(result));
  }

  // Its rows of results wait for Flush.
  void AddToItsApi(const v1::Result& result) {
    const v1::Verdict& verdict = result.verdict();
    const std::string_view name = std::string_view(result.api()).substr(0, result.api().rfind('.'));
    ApiCall& api = apis_[{result.step(), std::string(name)}];
    api.sequence = std::min(api.sequence, result.id().sequence());
    const bool backward = result.api().ends_with(".backward");
    const std::string op = result.op() + ": ";
    api.own[backward].Add(verdict.outcome(), op + verdict.reason());
    if (verdict.outputs().empty()) {
      api.three_way[backward].Add(verdict.outcome(), op + verdict.reason());
    }
    for (int i = 0; i < verdict.outputs_size(); ++i) {
      const v1::OutputCheck& output = verdict.outputs(i);
      v1::StandardCheck check = StandardsOf(output);
      check.set_two_way(verdict.accepted() ? v1::OUTCOME_PASS : output.outcome());
      check.set_two_way_message(output.problem());
      api.three_way[backward].Add(check.three_way(), op + check.three_way_message());
      AddDetails(absl::StrCat(result.name(), ".output.", i), verdict, output, check);
    }
  }

  absl::Status Flush() {
    AddApiRows();
    absl::Status status;
    for (CsvFile& file : files_) status.Update(file.Flush());
    return status;
  }

 private:
  struct ApiCall {
    uint64_t sequence = UINT64_MAX;
    // Forward, then backward.
    std::array<RollUp, 2> own, three_way;
  };
  // By step and name.
  using ApiCalls = std::map<std::pair<uint64_t, std::string>, ApiCall>;

  void AddDetails(const std::string& name, const v1::Verdict& verdict,
                  const v1::OutputCheck& output, const v1::StandardCheck& check) {
    const bool wide = absl::StrContains(verdict.reference(), "float64");
    files_[1].Add(TwoWayRow(CsvText(name), output, check, wide));
    files_[3].Add(ThreeWayRow(CsvText(name), check, chinese_));
  }

  void AddApiRows() {
    std::map<uint64_t, const ApiCalls::value_type*> ordered;
    for (const auto& entry : apis_) ordered[entry.second.sequence] = &entry;
    for (const auto& [sequence, entry] : ordered) {
      const auto& [step, name] = entry->first;
      const auto row = [&](const std::array<RollUp, 2>& halves) -> Row {
        std::string message = absl::StrCat("step ", step);
        for (const RollUp& half : halves) {
          if (!half.complaint().empty()) absl::StrAppend(&message, "; ", half.complaint());
        }
        return {CsvText(name), Status(halves[0].outcome()), Status(halves[1].outcome()),
                CsvText(message)};
      };
      files_[0].Add(row(entry->second.own));
      files_[2].Add(row(entry->second.three_way));
    }
    apis_.clear();
  }

  static Row ResultHeader(const char* first) {
    return {first, "Forward Test Success", "Backward Test Success", "Message"};
  }

  const bool chinese_;
  std::array<CsvFile, 4> files_;
  ApiCalls apis_;
};

}  // namespace

struct VerdictCsv::Ranks : std::map<uint32_t, RankFiles> {};

VerdictCsv::VerdictCsv(Options options)
    : options_(std::move(options)), ranks_(std::make_unique<Ranks>()) {}

VerdictCsv::~VerdictCsv() = default;

void VerdictCsv::Add(const v1::Result& result) {
  const uint32_t rank = result.id().rank();
  const std::string suffix =
      absl::StrCat(options_.time, options_.ranked ? absl::StrCat("_rank", rank) : "", ".csv");
  RankFiles& files =
      ranks_->try_emplace(rank, options_.folder, suffix, options_.chinese_headers).first->second;
  options_.by_api ? files.AddToItsApi(result) : files.Add(result);
}

absl::StatusOr<size_t> VerdictCsv::Finish() {
  for (auto& [rank, files] : *ranks_) ABSL_RETURN_IF_ERROR(files.Flush());
  return 4 * ranks_->size();
}

}  // namespace probe
