// Sets of ranks or steps, held as ranges so that "0-1000000" stays small.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "probe/v1/record.pb.h"

namespace probe {

class Spans {
 public:
  struct Span {
    uint64_t first = 0;
    uint64_t last = 0;  // Included.
  };

  Spans() = default;
  explicit Spans(const google::protobuf::RepeatedPtrField<v1::Span>& spans);
  template <typename Numbers>
  static Spans Of(const Numbers& numbers) {
    Spans spans;
    for (const uint64_t number : numbers) spans.Add(number, number);
    return spans;
  }

  // Quick when ranges are added in rising order.
  void Add(uint64_t first, uint64_t last);
  void Add(const Spans& other);
  Spans Without(const Spans& other) const;
  Spans Within(const Spans& other) const { return Without(Without(other)); }

  bool empty() const { return spans_.empty(); }
  // Rising, and no two touch.
  const std::vector<Span>& spans() const { return spans_; }
  void CopyTo(google::protobuf::RepeatedPtrField<v1::Span>& out) const;

  // "step 3", or "steps 0-2, 7, 9, 11 and others".
  std::string Text(std::string_view noun) const;

 private:
  std::vector<Span> spans_;
};

}  // namespace probe
