#include "msprobe/compare/table.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/text.h"
#include "common/record/value_text.h"
#include "msprobe/compare/highlights.h"

namespace probe {
namespace {

using Place = v1::ComparedPlace;
using Row = v1::ComparedRow;
using Cells = std::vector<Cell>;

constexpr const char* kAbsent = "N/A";
constexpr const char* kUnsupported = "unsupported";

Cell NumberCell(double value) {
  if (std::isnan(value)) return "Nan";
  // The tab keeps a spreadsheet from reading "-inf" as a formula.
  if (std::isinf(value)) return value > 0 ? "inf\t" : "-inf\t";
  return value;
}

double Rounded(double value, double per_unit) {
  return std::abs(value) * per_unit < 0x1p52 ? std::round(value * per_unit) / per_unit : value;
}

// Max, min, mean and norm, as far as they are numbers.
std::array<std::optional<double>, 4> NumbersOf(const Row::Side& side) {
  const v1::Reported& s = side.statistics();
  if (side.dtype() == "torch.bool") return {};
  const auto known = [](bool has, double value) {
    return has ? std::optional(value) : std::nullopt;
  };
  return {known(s.has_max(), s.max()), known(s.has_min(), s.min()), known(s.has_mean(), s.mean()),
          known(s.has_norm(), s.norm())};
}

void AddStatistics(bool present, const Row::Side& side, Cells& cells) {
  const size_t first = cells.size();
  for (const std::optional<double> number : NumbersOf(side)) {
    cells.push_back(!present              ? kAbsent
                    : number              ? NumberCell(*number)
                    : side.text().empty() ? "None"
                                          : side.text());
  }
  if (side.dtype() == "torch.bool" && side.statistics().has_max()) {
    cells[first] = side.statistics().max() != 0 ? "True" : "False";
    cells[first + 1] = side.statistics().min() != 0 ? "True" : "False";
  }
}

bool Paired(const Row& row) { return row.has_tested() && row.has_reference(); }

bool ShapesDiffer(const Row& row) {
  return Paired(row) && row.tested().shape() != row.reference().shape();
}

void AddMetrics(const Row& row, Cells& cells) {
  const Row::Metrics& metrics = row.metrics();
  if (!row.has_metrics() || metrics.non_finite_differ()) {
    cells.insert(cells.end(), 6,
                 row.has_metrics()   ? kAbsent
                 : ShapesDiffer(row) ? "shape unmatched"
                                     : kUnsupported);
    return;
  }
  const bool scalar = row.tested().shape() == "[]";
  const auto add = [&](bool applies, double value) {
    cells.push_back(applies ? NumberCell(value) : kUnsupported);
  };
  add(metrics.has_cosine() && !scalar,
      Rounded(metrics.cosine(), metrics.cosine() > 0.9999 ? 1e6 : 1e12));
  add(!scalar, metrics.distance());
  add(true, Rounded(metrics.max_absolute(), 1e12));
  add(true, Rounded(metrics.max_relative(), 1e12));
  add(!scalar, Rounded(metrics.within_thousandth(), 1e12));
  add(!scalar, Rounded(metrics.within_five_thousandths(), 1e12));
}

void AddDifferences(const Row& row, Cells& cells) {
  const size_t first = cells.size();
  cells.insert(cells.end(), 8, kAbsent);
  const auto own = NumbersOf(row.tested()), other = NumbersOf(row.reference());
  for (size_t i = 0; i < own.size(); ++i) {
    const std::optional<double> n = own[i], b = other[i];
    if (!n || !b) continue;
    cells[first + i] = NumberCell(*n - *b);
    if (std::isnan(*n - *b)) {
      cells[first + 4 + i] = "Nan";
    } else if (*b != 0) {
      cells[first + 4 + i] = PythonReal(std::abs((*n - *b) / *b) * 100) + "%";
    }
  }
}

bool Diverges(const Row& row) {
  return row.agreement() == v1::AGREEMENT_INHERITED || row.agreement() == v1::AGREEMENT_INTRODUCED;
}

// Only a call that is a finding says why it is alone.
bool IsLoneFinding(const Row& row) { return !Paired(row) && !row.remark().empty(); }

std::string_view Verdict(Place::Mode mode, const Row& row) {
  const bool unknown = row.agreement() == v1::AGREEMENT_UNSPECIFIED || !Paired(row);
  switch (mode) {
    case Place::MODE_TENSOR:
      if (IsLoneFinding(row) || (ShapesDiffer(row) && Diverges(row))) return "Unmatched";
      return unknown ? "None" : Diverges(row) ? "No" : "Yes";
    case Place::MODE_STATISTICS:
      return !Paired(row) ? kAbsent : Diverges(row) ? "Warning" : "";
    case Place::MODE_MD5:
      return unknown ? kAbsent : row.agreement() == v1::AGREEMENT_IDENTICAL ? "pass" : "Different";
    default:
      return Paired(row) ? "pass" : "Unmatched";
  }
}

std::string Message(const Row& row) {
  std::vector<std::string_view> parts;
  if (!row.remark().empty()) parts.emplace_back(row.remark());
  if (!Paired(row) && row.remark().empty()) {
    parts.emplace_back(row.has_tested() ? "The reference has no such value."
                                        : "The tested run has no such value.");
  }
  if (row.agreement() == v1::AGREEMENT_INHERITED)
    parts.emplace_back("Follows from an earlier difference.");
  if (row.agreement() == v1::AGREEMENT_ROUNDING) parts.emplace_back("Within rounding.");
  if (Paired(row) && row.tested().dtype() != row.reference().dtype())
    parts.emplace_back("The dtypes differ.");
  if (Paired(row) && row.tested().name() != row.reference().name())
    parts.emplace_back("The names differ.");
  return absl::StrJoin(parts, " ");
}

// "['a', 'b']".
std::string PythonList(const auto& texts) {
  const auto quote = [](std::string* out, std::string_view text) {
    absl::StrAppend(out, "'",
                    absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"'", "\\'"}, {"\n", "\\n"}}), "'");
  };
  return absl::StrCat("[", absl::StrJoin(texts, ", ", quote), "]");
}

std::string_view FileOf(bool present, const Row::Side& side) {
  return !present ? kAbsent : side.file().empty() ? "-1" : std::string_view(side.file());
}

}  // namespace

std::vector<std::string> TableLayout::Metrics() const {
  if (mode == Place::MODE_TENSOR) {
    return {"Cosine",
            "EucDist",
            "MaxAbsErr",
            "MaxRelativeErr",
            "One Thousandth Err Ratio",
            "Five Thousandths Err Ratio"};
  }
  if (mode != Place::MODE_STATISTICS) return {};
  return {"Max diff",       "Min diff",       "Mean diff",       "L2norm diff",
          "MaxRelativeErr", "MinRelativeErr", "MeanRelativeErr", "NormRelativeErr"};
}

std::vector<std::string> TableLayout::Header() const {
  std::vector<std::string> header = {"NPU Name", "Bench Name"};
  const auto add = [&](const std::vector<std::string>& names) {
    header.insert(header.end(), names.begin(), names.end());
  };
  if (mode != Place::MODE_STRUCTURE)
    add({"NPU Dtype", "Bench Dtype", "NPU Tensor Shape", "Bench Tensor Shape"});
  if (mode == Place::MODE_MD5) add({"NPU MD5", "BENCH MD5"});
  if (Metrics().empty()) {
    add({"Result"});
  } else {
    add(Metrics());
    add({"NPU max", "NPU min", "NPU mean", "NPU l2norm", "Bench max", "Bench min", "Bench mean",
         "Bench l2norm", mode == Place::MODE_TENSOR ? "Accuracy Reached or Not" : "Result",
         "Err_message"});
  }
  if (stacks) add({"NPU_Stack_Info"});
  if (mode == Place::MODE_TENSOR) add({"Data_name"});
  return header;
}

bool TableLayout::Suspects(const Row& row) const {
  return Diverges(row) || IsLoneFinding(row) ||
         (mode == Place::MODE_MD5 && row.agreement() == v1::AGREEMENT_ROUNDING);
}

std::vector<SheetRow> TableLayout::Rows(const v1::ComparedCall& call) const {
  const bool measured = mode == Place::MODE_TENSOR || mode == Place::MODE_STATISTICS;
  const Highlighter highlighter(call, mode);
  std::vector<SheetRow> rows;
  for (const Row& row : call.rows()) {
    SheetRow& out = rows.emplace_back();
    Cells& cells = out.cells;
    cells.reserve(26);
    const auto both = [&](auto text) {
      cells.emplace_back(row.has_tested() ? text(row.tested()) : kAbsent);
      cells.emplace_back(row.has_reference() ? text(row.reference()) : kAbsent);
    };
    both([](const Row::Side& side) { return side.name(); });
    if (mode != Place::MODE_STRUCTURE) {
      both([](const Row::Side& side) { return side.dtype(); });
      both([](const Row::Side& side) { return side.shape(); });
    }
    if (mode == Place::MODE_MD5) {
      both([](const Row::Side& side) {
        return side.statistics().checksum().empty() ? "None" : side.statistics().checksum();
      });
    }
    if (measured) {
      mode == Place::MODE_TENSOR ? AddMetrics(row, cells) : AddDifferences(row, cells);
      AddStatistics(row.has_tested(), row.tested(), cells);
      AddStatistics(row.has_reference(), row.reference(), cells);
    }
    cells.emplace_back(std::string(Verdict(mode, row)));
    if (measured) {
      std::string message = Message(row);
      if (!call.saved()) out.highlight = highlighter.Colour(row, message);
      cells.emplace_back(std::move(message));
    }
    if (stacks)
      cells.emplace_back(rows.size() > 1 || call.stack().empty() ? kAbsent
                                                                 : PythonList(call.stack()));
    if (mode == Place::MODE_TENSOR) {
      cells.emplace_back(PythonList(std::array{FileOf(row.has_tested(), row.tested()),
                                               FileOf(row.has_reference(), row.reference())}));
    }
  }
  return rows;
}

}  // namespace probe
