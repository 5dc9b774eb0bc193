#include "msprobe/vis/vis_slots.h"

#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/record/value_text.h"
#include "msprobe/compare/table.h"

namespace probe::vis {
namespace {

using Place = v1::ComparedPlace;
using Row = v1::ComparedRow;

// Six decimals, of the mantissa where Python prints an exponent.
std::string NumberText(double number) {
  const std::string text = PythonReal(number);
  if (absl::StrContains(text, 'e')) return absl::StrFormat("%.6e", number);
  return std::abs(number) < 1e9 ? PythonReal(std::round(number * 1e6) / 1e6) : text;
}

std::string CellText(const Cell& cell) {
  if (const double* number = std::get_if<double>(&cell)) return NumberText(*number);
  std::string_view text = std::get<std::string>(cell);
  double percent = 0;
  if (!absl::ConsumeSuffix(&text, "%") || !absl::SimpleAtod(text, &percent)) {
    return std::get<std::string>(cell);
  }
  return percent == 0 ? "0.0%" : absl::StrFormat("%.6f%%", percent);
}

Json SlotOf(const compare::Leaf& leaf, const Row::Side& side) {
  if (leaf.IsNone()) return {{"value", "null"}};
  const v1::Reported& statistics = side.statistics();
  Json slot;
  if (leaf.tensor < 0) {
    const std::string type = absl::StrReplaceAll(side.dtype(), {{"<class '", ""}, {"'>", ""}});
    const bool real = type == "float" && leaf.Number().has_value();
    const std::string text = real ? NumberText(statistics.max()) : leaf.Text();
    slot = {{"type", type}, {"value", text}, {"data_name", "-1"}};
    for (const char* key : {"Max", "Min", "Mean", "Norm"}) slot[key] = text;
    slot["dtype"] = absl::StrReplaceAll(side.dtype(), {{"'", ""}});
    slot["shape"] = side.shape();
    return slot;
  }
  const std::string& type = leaf.AsTensor().type().text();
  slot = {{"type", type.empty() ? "torch.Tensor" : type},
          {"dtype", side.dtype()},
          {"shape", side.shape()}};
  const auto add = [&](const char* key, bool known, double value) {
    const char* truth = value != 0 ? "True" : "False";
    slot[key] = !known ? "null" : side.dtype() == "torch.bool" ? truth : NumberText(value);
  };
  add("Max", statistics.has_max(), statistics.max());
  add("Min", statistics.has_min(), statistics.min());
  add("Mean", statistics.has_mean(), statistics.mean());
  add("Norm", statistics.has_norm(), statistics.norm());
  if (!statistics.checksum().empty()) slot["md5"] = statistics.checksum();
  slot["data_name"] = side.file().empty() ? "-1" : side.file();
  return slot;
}

}  // namespace

void AddSlots(const std::string& id, const std::vector<compare::Leaf>& values,
              const v1::ComparedCall& compared, Place::Mode mode, Json& node) {
  // The metrics are the cells of `probe compare`.
  const TableLayout layout{mode};
  const std::vector<std::string> header = layout.Header();
  const std::vector<std::string> metrics =
      mode == Place::MODE_MD5 ? std::vector<std::string>{"Result"} : layout.Metrics();
  const std::vector<SheetRow> table = layout.Rows(compared);
  absl::flat_hash_map<std::string_view, const SheetRow*> rows;
  for (int i = 0; i < compared.rows_size(); ++i) {
    if (compared.rows(i).has_reference()) rows[compared.rows(i).tested().name()] = &table[i];
  }

  Json::object_t outputs, inputs;
  for (const compare::Leaf& leaf : values) {
    Row::Side side;
    compare::Describe(compared.name(), leaf, side);
    Json slot = SlotOf(leaf, side);
    if (const auto row = rows.find(side.name()); row != rows.end() && !leaf.IsNone()) {
      for (const std::string& metric : metrics) {
        slot[metric] =
            CellText(row->second->cells[std::ranges::find(header, metric) - header.begin()]);
      }
    }
    // msprobe lists the gradients of parameters as inputs.
    const bool output =
        leaf.role == Row::ROLE_OUTPUT && leaf.call->kind() != v1::Call::KIND_PARAMETER_GRADIENTS;
    // Not by key, which would search all the others.
    (output ? outputs : inputs)
        .emplace_back(absl::StrCat(id, leaf.path.empty() ? "" : ".", leaf.path), std::move(slot));
  }
  node["output_data"] = std::move(outputs);
  node["input_data"] = std::move(inputs);
}

std::optional<double> PrecisionIndex(const graph::Marks& marks) {
  switch (marks.difference) {
    case graph::Difference::kIdentical:
    case graph::Difference::kRounding:
      return 0;
    case graph::Difference::kInherited:
      return std::clamp(0.8 + std::log10(std::max<double>(marks.error, 1e-6)) / 10, 0.2, 0.79);
    case graph::Difference::kIntroduced:
      return 1;
    default:
      return std::nullopt;
  }
}

std::string ToolTip(Place::Mode mode) {
  Json tips = Json::object();
  if (mode == Place::MODE_STATISTICS) {
    tips = {{"Max diff", "The tested maximum less the reference's"},
            {"Min diff", "The tested minimum less the reference's"},
            {"Mean diff", "The tested mean less the reference's"},
            {"L2norm diff", "The tested norm less the reference's"}};
  } else if (mode == Place::MODE_TENSOR) {
    tips = {{"Cosine", "Of the angle between the two tensors"},
            {"EucDist", "The norm of their difference"},
            {"MaxAbsErr", "The largest difference of an element"},
            {"MaxRelativeErr", "The largest, relative to the reference's element"},
            {"One Thousandth Err Ratio", "The share of elements within a thousandth"},
            {"Five Thousandths Err Ratio", "The share of elements within five thousandths"}};
  } else if (mode == Place::MODE_MD5) {
    tips = {{"md5", "The CRC-32 of the elements"}};
  }
  return tips.dump();
}

Json Colours(Place::Mode mode) {
  Json colours;
  const auto add = [&](const char* colour, Json range, const char* description) {
    colours[colour] = {{"value", std::move(range)}, {"description", description}};
  };
  if (mode != Place::MODE_STRUCTURE) {
    add("#FFFCF3", {0, 0.2}, "The runs agree, within rounding");
    add("#FFEDBE", {0.2, 0.4}, "An inherited difference of under 0.01%");
    add("#FFDC7F", {0.4, 0.6}, "An inherited difference of under 1%");
    add("#FFC62E", {0.6, 0.8}, "An inherited difference of 1% or more");
    add("#FF704D", {0.8, 1}, "A difference begins in this node, or in one inside it");
  }
  add("#C7C7C7", Json::array(), "Only one run has this node");
  return colours;
}

}  // namespace probe::vis
