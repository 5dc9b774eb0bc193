#include "web/error_picture.h"

#include <cmath>
#include <cstring>

#include "absl/status/status_macros.h"
#include "cli/runs/loaded_tensor.h"
#include "cli/terminal/views.h"
#include "common/record/content.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "common/record/statistics.h"
#include "comparator/analysis/run_source.h"

namespace probe::ui {
namespace {

// Whole chunks, whatever the size of a number.
constexpr int64_t kNumbersAtOnce = kChunkBytes * 4;
constexpr int64_t kPictureRows = 24;
constexpr int64_t kPictureColumns = 64;
constexpr size_t kWorstElements = 10;
// Bin k ends at an error of 10^(k / 2) times the allowed one; the outer two have no further end.
constexpr int kLeastBin = -6;
constexpr int kGreatestBin = 9;

// `offset` is that of a chunk.
absl::StatusOr<std::string> ReadStretch(const Connection& server, const std::string& run,
                                        const v1::Content& content, int64_t offset, int64_t size) {
  ABSL_RETURN_IF_ERROR(ValidateContent(content));
  if (std::cmp_greater(offset + size, content.size_bytes())) {
    return absl::DataLossError("the expected values do not fit the output");
  }
  if (content.digests().empty()) return content.data().substr(offset, size);
  const int64_t chunks = (size + kChunkBytes - 1) / kChunkBytes;
  std::string bytes;
  bytes.reserve(size);
  ABSL_RETURN_IF_ERROR(server.ReadChunks(
      run, content.digests().substr(offset / kChunkBytes * sizeof(Digest), chunks * sizeof(Digest)),
      [&](const v1::Chunk& chunk) { absl::AppendCordToString(chunk.data(), &bytes); }));
  if (std::ssize(bytes) != size) return absl::DataLossError("a tensor's chunks do not add up");
  return bytes;
}

void FlattenResults(const v1::Value& value, std::vector<const v1::Value*>& out) {
  if (!value.has_list() && !value.has_named_tuple()) return out.push_back(&value);
  for (const v1::Argument& field : value.named_tuple().items()) FlattenResults(field.value(), out);
  for (const v1::Value& item : value.list().items()) FlattenResults(item, out);
}

// Null if the output is no tensor.
const v1::Tensor* DeviceTensor(const v1::Call& call, const v1::Expectation::Output& output) {
  if (output.has_written_tensor()) {
    const auto write =
        std::ranges::find(call.writes(), output.written_tensor(), &v1::Write::before);
    return &call.tensors(write == call.writes().end() ? output.written_tensor() : write->after());
  }
  std::vector<const v1::Value*> results;
  for (const v1::Value& result : call.results()) FlattenResults(result, results);
  if (output.result() >= results.size() || !results[output.result()]->has_tensor()) return nullptr;
  return &call.tensors(results[output.result()]->tensor());
}

// As a multiple of what is allowed, by the rule that a repro applies.
double ExcessOf(const DTypeInfo& type, double device, double expected, double allowed) {
  const double error = std::abs(device - expected);
  if (error == 0) return 0;
  if (error <= allowed) return std::isfinite(error) ? error / allowed : 0;
  const double rounded = RoundTo(type, expected);
  if (device == rounded) return 0;
  if (!std::isfinite(device) && !std::isfinite(rounded) && device != -rounded) return 0;
  return std::isfinite(error) ? error / allowed : INFINITY;
}

view::Picture::Side SideOf(const Statistics& s, int64_t numbers) {
  view::Picture::Side side;
  side.set_nan(s.nan_count);
  side.set_infinite(s.positive_infinity_count + s.negative_infinity_count);
  if (const uint64_t finite = numbers - side.nan() - side.infinite(); finite > 0) {
    view::Figures& figures = *side.mutable_figures();
    figures.set_min(s.min);
    figures.set_max(s.max);
    figures.set_mean(s.sum / static_cast<double>(finite));
    figures.set_norm(std::sqrt(s.sum_of_squares));
  }
  return side;
}

// Sees the tensor as a matrix whose columns are its last dimension that is longer than 1.
class Picture {
 public:
  explicit Picture(const LoadedTensor& device) : device_(device) {
    const int parts = Info(device.tensor.dtype()).parts();
    for (int d = 0; d < device.tensor.shape_size(); ++d) {
      if (device.tensor.shape(d) > 1) last_dimension_ = d, width_ = device.tensor.shape(d);
    }
    numbers_in_row_ = width_ * parts;
    height_ = device.numbers() / numbers_in_row_;
    cell_width_ = (width_ + kPictureColumns - 1) / kPictureColumns;
    cell_height_ = (height_ + kPictureRows - 1) / kPictureRows;
    numbers_in_cell_ = cell_width_ * parts;
    cells_.assign((height_ + cell_height_ - 1) / cell_height_,
                  std::vector<double>((width_ + cell_width_ - 1) / cell_width_));
  }

  void Add(int64_t index, double excess, double expected, double allowed) {
    if (excess == 0) return void(++exact_);
    if (std::isinf(excess)) {
      ++unbounded_;
    } else {
      const double bin = std::ceil(2 * std::log10(excess));
      ++bins_[static_cast<int>(std::clamp<double>(bin, kLeastBin, kGreatestBin)) - kLeastBin];
    }
    wrong_ += excess > 1;
    double& cell =
        cells_[index / numbers_in_row_ / cell_height_][index % numbers_in_row_ / numbers_in_cell_];
    cell = std::max(cell, excess);
    if (worst_.size() == kWorstElements && excess <= worst_.back().excess) return;
    worst_.insert(std::ranges::upper_bound(worst_, excess, std::greater(), &Element::excess),
                  {excess, index, expected, allowed});
    if (worst_.size() > kWorstElements) worst_.pop_back();
  }

  view::Picture View() const {
    view::Picture out;
    out.set_numbers(device_.numbers());
    out.set_wrong(wrong_);
    view::Histogram& histogram = *out.mutable_histogram();
    histogram.set_exact(exact_);
    histogram.set_least_bin(kLeastBin);
    histogram.set_unbounded(unbounded_);
    Assign(histogram.mutable_bins(), bins_);
    view::ErrorMap& map = *out.mutable_map();
    map.set_height(height_);
    map.set_width(width_);
    map.set_dimension(last_dimension_);
    map.set_cell_height(cell_height_);
    map.set_cell_width(cell_width_);
    for (const std::vector<double>& row : cells_) Assign(map.add_rows()->mutable_cells(), row);
    for (const Element& element : worst_) {
      view::Picture::Element& row = *out.add_worst();
      row.set_at(device_.Coordinates(element.index));
      row.set_device(device_.Text(element.index));
      row.set_reference(element.expected);
      row.set_error(device_.Number(element.index) - element.expected);
      row.set_allowed(element.allowed);
      row.set_excess(element.excess);
    }
    return out;
  }

 private:
  struct Element {
    double excess;
    int64_t index;
    double expected;
    double allowed;
  };

  const LoadedTensor& device_;
  int last_dimension_ = 0;
  int64_t width_ = 1, height_, cell_width_, cell_height_;  // In elements.
  int64_t numbers_in_row_, numbers_in_cell_;
  std::vector<std::vector<double>> cells_;
  std::array<uint64_t, kGreatestBin - kLeastBin + 1> bins_{};
  uint64_t exact_ = 0, unbounded_ = 0, wrong_ = 0;
  std::vector<Element> worst_;  // Worst first.
};

}  // namespace

absl::StatusOr<view::Picture> PictureErrors(const Connection& server, const std::string& run,
                                            const v1::Expectation& expectation,
                                            const std::string& name) {
  const auto output =
      name.empty() ? expectation.outputs().begin()
                   : std::ranges::find(expectation.outputs(), name, &v1::Expectation::Output::name);
  const v1::Tensor* tensor =
      output == expectation.outputs().end() ? nullptr : DeviceTensor(expectation.call(), *output);
  if (tensor == nullptr || !output->has_expected() || !tensor->has_content() ||
      Layout::Of(*tensor).ElementCount() == 0 ||
      !std::ranges::equal(tensor->shape(), output->shape())) {
    return absl::FailedPreconditionError(
        "this output has no elements to hold against the reference");
  }
  LoadedTensor device{.tensor = *tensor};
  ABSL_ASSIGN_OR_RETURN(std::string memory, ReadStretch(server, run, tensor->content(), 0,
                                                        tensor->content().size_bytes()));
  ABSL_ASSIGN_OR_RETURN(device.elements, ElementsOf(*tensor, std::move(memory)));

  const DTypeInfo& type = Info(tensor->dtype());
  const v1::DType expected_type = type.floating() ? v1::DTYPE_FLOAT64 : tensor->dtype();
  const int64_t size = Info(expected_type).size, numbers = device.numbers();
  Picture picture(device);
  Statistics of_device, of_reference;
  for (int64_t first = 0; first < numbers; first += kNumbersAtOnce) {
    const int64_t count = std::min(kNumbersAtOnce, numbers - first);
    const char* const own = device.elements.data() + first / type.parts() * type.size;
    ABSL_ASSIGN_OR_RETURN(const std::string wanted,
                          ReadStretch(server, run, output->expected(), first * size, count * size));
    std::vector<double> actual(count), expected(count), allowed(count);
    Decode(tensor->dtype(), own, count / type.parts(), actual.data());
    Decode(expected_type, wanted.data(), count, expected.data());
    if (output->has_allowed()) {
      ABSL_ASSIGN_OR_RETURN(const std::string bounds,
                            ReadStretch(server, run, output->allowed(), first * 8, count * 8));
      Decode(v1::DTYPE_FLOAT64, bounds.data(), count, allowed.data());
    }
    of_device.Add(v1::DTYPE_FLOAT64, actual.data(), count);
    of_reference.Add(v1::DTYPE_FLOAT64, expected.data(), count);
    for (int64_t i = 0; i < count; ++i) {
      // Integers are compared as they are, since a double cannot tell large ones apart.
      const double excess = type.floating() ? ExcessOf(type, actual[i], expected[i], allowed[i])
                            : std::memcmp(own + i * size, &wanted[i * size], size) == 0 ? 0
                                                                                        : INFINITY;
      picture.Add(first + i, excess, expected[i], allowed[i]);
    }
  }
  view::Picture out = picture.View();
  *out.mutable_device() = SideOf(of_device, numbers);
  *out.mutable_reference() = SideOf(of_reference, numbers);
  return out;
}

}  // namespace probe::ui
