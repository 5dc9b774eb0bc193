#include "comparator/analysis/diagnosis/byte_check.h"

#include <array>
#include <cstring>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"

namespace probe {
namespace {

constexpr size_t kKeptBytes = 256 << 20;
constexpr int64_t kWindowElements = 8 << 20;
constexpr int64_t kBlockElements = 1024;

// Calls visit(index, number) for each number of `count` elements.
template <typename Visit>
void ForEachNumber(v1::DType dtype, const char* elements, int64_t count, Visit visit) {
  const DTypeInfo& type = Info(dtype);
  std::array<double, 2 * kBlockElements> block;
  for (int64_t at = 0; at < count; at += kBlockElements) {
    const int64_t length = std::min(kBlockElements, count - at);
    Decode(dtype, elements + at * type.size, length, block.data());
    for (int64_t i = 0; i < length * type.parts(); ++i) visit(at * type.parts() + i, block[i]);
  }
}

double NumberAt(v1::DType dtype, const char* element) {
  std::array<double, 2> parts{};
  Decode(dtype, element, 1, parts.data());
  return parts[0];
}

void NoteWrong(const Stretch& output, int64_t index, double value, double expected, double score,
               ByteCheck::Outcome& outcome) {
  outcome.score = std::max(outcome.score, score);
  if (outcome.wrong++ > 0) return;
  const std::vector<uint32_t>& outputs = output.member->exchange.outputs;
  const size_t item = std::ranges::find(outputs, output.position) - outputs.begin();
  outcome.example = absl::StrFormat(
      "element %d%s is %.9g, not %.9g", output.first + index,
      outputs.size() > 1 ? absl::StrFormat(" of output %d", item) : "", value, expected);
}

// Part of the reduction of floating terms, in float64.
class FloatWindow {
 public:
  FloatWindow(v1::DType dtype, Reduction reduction, int64_t count)
      : dtype_(dtype),
        reduction_(reduction),
        count_(count),
        values_(count * Info(dtype).parts()),
        sizes_(values_.size(), reduction == Reduction::kProduct ? 1 : 0) {}

  void Add(const char* elements) {
    const bool first = terms_++ == 0;
    ForEachNumber(dtype_, elements, count_, [&](int64_t i, double term) {
      double& value = values_[i];
      if (reduction_ == Reduction::kProduct) {
        value = first ? term : value * term;
        sizes_[i] *= std::max(1.0, std::abs(term));  // No partial product is greater.
        return;
      }
      sizes_[i] += std::abs(term);
      value = first                           ? term
              : reduction_ == Reduction::kMin ? std::min(value, term)
              : reduction_ == Reduction::kMax ? std::max(value, term)
                                              : value + term;
    });
  }

  void Compare(const char* elements, const Stretch& output, ByteCheck::Outcome& outcome) const {
    const DTypeInfo& type = Info(dtype_);
    const bool selects = reduction_ == Reduction::kMin || reduction_ == Reduction::kMax;
    const bool multiplies = reduction_ == Reduction::kProduct;
    const double scale = reduction_ == Reduction::kAverage ? 1 / static_cast<double>(terms_) : 1;
    const double share = selects ? 0 : RoundingShare(type, terms_);
    const double floor = selects ? 0 : static_cast<double>(terms_) * type.min_normal();
    ForEachNumber(dtype_, elements, count_, [&](int64_t i, double value) {
      const double expected = values_[i] * scale;
      if (value == expected) return;
      // Backends differ on the least of a NaN and a number, and a partial result may overflow.
      if (selects ? std::isnan(sizes_[i]) : !std::isfinite(value) && !(sizes_[i] <= type.max))
        return;
      const double allowed = multiplies ? share * std::abs(expected) + floor * sizes_[i]
                                        : share * sizes_[i] * scale + floor;
      const double error = std::abs(value - expected);
      const double score = std::isfinite(error) ? error / allowed : INFINITY;
      outcome.score = std::max(outcome.score, score);
      if (!(score <= 1)) NoteWrong(output, i / type.parts(), value, expected, score, outcome);
    });
  }

 private:
  const v1::DType dtype_;
  const Reduction reduction_;
  const int64_t count_;
  size_t terms_ = 0;
  std::vector<double> values_, sizes_;
};

// Likewise of integers, which wrap, and of bools.
class IntegerWindow {
 public:
  IntegerWindow(v1::DType dtype, Reduction reduction, int64_t count)
      : dtype_(dtype), size_(Info(dtype).size), reduction_(reduction), values_(count) {}

  void Add(const char* elements) {
    const bool first = std::exchange(empty_, false);
    for (size_t i = 0; i < values_.size(); ++i) {
      const uint64_t term = Load(elements + i * size_);
      values_[i] = first ? term : Combine(values_[i], term);
    }
  }

  void Compare(const char* elements, const Stretch& output, ByteCheck::Outcome& outcome) const {
    for (size_t i = 0; i < values_.size(); ++i) {
      const char* element = elements + i * size_;
      const uint64_t expected = values_[i];
      const bool right = dtype_ == v1::DTYPE_BOOL ? (*element != 0) == (expected != 0)
                                                  : std::memcmp(element, &expected, size_) == 0;
      if (right) continue;
      NoteWrong(output, static_cast<int64_t>(i), NumberAt(dtype_, element),
                NumberAt(dtype_, reinterpret_cast<const char*>(&expected)), INFINITY, outcome);
    }
  }

 private:
  uint64_t Load(const char* element) const {
    uint64_t bits = 0;
    std::memcpy(&bits, element, size_);
    return bits;
  }

  uint64_t Combine(uint64_t a, uint64_t b) const {
    // With its sign bit flipped, a signed number is in order among unsigned ones.
    const uint64_t sign = Info(dtype_).name.starts_with("int") ? uint64_t{1} << (8 * size_ - 1) : 0;
    switch (reduction_) {
      case Reduction::kProduct:
        return a * b;
      case Reduction::kMin:
        return (a ^ sign) < (b ^ sign) ? a : b;
      case Reduction::kMax:
        return (a ^ sign) > (b ^ sign) ? a : b;
      case Reduction::kAnd:
        return a & b;
      case Reduction::kOr:
        return a | b;
      case Reduction::kXor:
        return a ^ b;
      default:
        return a + b;
    }
  }

  const v1::DType dtype_;
  const size_t size_;
  const Reduction reduction_;
  bool empty_ = true;
  std::vector<uint64_t> values_;
};

}  // namespace

bool SameContent(const v1::Tensor& a, const v1::Tensor& b) {
  const v1::Content& content = a.content();
  return content.size_bytes() > 0 && content.data() == b.content().data() &&
         content.digests() == b.content().digests() && a.dtype() == b.dtype() &&
         a.packed() == b.packed() && a.negative() == b.negative() &&
         a.conjugate() == b.conjugate() && std::ranges::equal(a.shape(), b.shape()) &&
         std::ranges::equal(a.strides(), b.strides());
}

absl::StatusOr<ByteCheck::Bytes> ByteCheck::Read(const Stretch& stretch, bool as_contiguous) {
  const std::tuple key(stretch.member, stretch.position, as_contiguous);
  if (const auto found = kept_.find(key); found != kept_.end()) return found->second;
  const Member& member = *stretch.member;
  ABSL_ASSIGN_OR_RETURN(std::string elements,
                        as_contiguous
                            ? member.cursor->Bytes(*member.call, stretch.position)
                            : ReadElements(*member.cursor, *member.call, stretch.position));
  auto bytes = std::make_shared<const std::string>(std::move(elements));
  if (kept_bytes_ + bytes->size() <= kKeptBytes) {
    kept_bytes_ += bytes->size();
    kept_[key] = bytes;
  }
  return bytes;
}

absl::Status ByteCheck::CheckCopy(const Piece& piece, bool as_contiguous, Outcome& outcome) {
  const Stretch& output = piece.output;
  const Stretch& input = piece.terms.front();
  if (output.whole() && SameContent(output.tensor(), input.tensor())) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const Bytes actual, Read(output, as_contiguous));
  ABSL_ASSIGN_OR_RETURN(const Bytes expected, Read(input, as_contiguous));
  const v1::DType dtype = output.tensor().dtype();
  const int64_t size = Info(dtype).size;
  const char* a = actual->data() + output.first * size;
  const char* b = expected->data() + input.first * size;
  if (std::memcmp(a, b, output.count * size) == 0) return absl::OkStatus();
  for (int64_t i = 0; i < output.count; ++i, a += size, b += size) {
    if (std::memcmp(a, b, size) == 0) continue;
    NoteWrong(output, i, NumberAt(dtype, a), NumberAt(dtype, b), INFINITY, outcome);
  }
  return absl::OkStatus();
}

template <typename Window>
absl::Status ByteCheck::CheckReduction(const Piece& piece, Reduction reduction, bool as_contiguous,
                                       Outcome& outcome) {
  const v1::DType dtype = piece.output.tensor().dtype();
  const int64_t size = Info(dtype).size;
  ABSL_ASSIGN_OR_RETURN(const Bytes actual, Read(piece.output, as_contiguous));
  for (int64_t at = 0; at < piece.output.count; at += kWindowElements) {
    Window window(dtype, reduction, std::min(kWindowElements, piece.output.count - at));
    for (const Stretch& term : piece.terms) {
      ABSL_ASSIGN_OR_RETURN(const Bytes bytes, Read(term, as_contiguous));
      window.Add(bytes->data() + (term.first + at) * size);
    }
    Stretch output = piece.output;
    output.first += at;
    window.Compare(actual->data() + output.first * size, output, outcome);
  }
  return absl::OkStatus();
}

absl::StatusOr<ByteCheck::Outcome> ByteCheck::Check(std::span<const Piece> pieces,
                                                    Reduction reduction, bool as_contiguous) {
  const auto readable = [&](const Stretch& stretch) {
    const v1::Tensor& tensor = stretch.tensor();
    // The memory of an expanded tensor is shorter than its elements.
    const uint64_t needed = (stretch.first + stretch.count) * Info(tensor.dtype()).size;
    return tensor.has_content() && (!as_contiguous || tensor.content().size_bytes() >= needed);
  };
  for (const Piece& piece : pieces) {
    if (!readable(piece.output) || !std::ranges::all_of(piece.terms, readable)) {
      return absl::NotFoundError("its bytes were not captured");
    }
  }
  Outcome outcome;
  for (const Piece& piece : pieces) {
    const DTypeInfo& type = Info(piece.output.tensor().dtype());
    outcome.count += piece.output.count * (reduction == Reduction::kCopy ? 1 : type.parts());
    if (reduction == Reduction::kCopy) {
      ABSL_RETURN_IF_ERROR(CheckCopy(piece, as_contiguous, outcome));
    } else if (type.floating()) {
      ABSL_RETURN_IF_ERROR(CheckReduction<FloatWindow>(piece, reduction, as_contiguous, outcome));
    } else {
      ABSL_RETURN_IF_ERROR(CheckReduction<IntegerWindow>(piece, reduction, as_contiguous, outcome));
    }
  }
  return outcome;
}

}  // namespace probe
