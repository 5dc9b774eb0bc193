#include "common/record/spans.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace probe {

Spans::Spans(const google::protobuf::RepeatedPtrField<v1::Span>& spans) {
  for (const v1::Span& span : spans) Add(span.first(), span.last());
}

void Spans::Add(uint64_t first, uint64_t last) {
  if (first > last) return;
  const auto apart = [](uint64_t end, uint64_t start) { return end < start && start - end > 1; };
  const auto begin =
      std::ranges::partition_point(spans_, [&](const Span& s) { return apart(s.last, first); });
  auto end = begin;
  for (; end != spans_.end() && !apart(last, end->first); ++end) {
    first = std::min(first, end->first);
    last = std::max(last, end->last);
  }
  spans_.insert(spans_.erase(begin, end), {first, last});
}

void Spans::Add(const Spans& other) {
  for (const Span& span : other.spans_) Add(span.first, span.last);
}

Spans Spans::Without(const Spans& other) const {
  Spans rest;
  for (Span span : spans_) {
    auto hole = std::ranges::lower_bound(other.spans_, span.first, {}, &Span::last);
    bool covered = false;
    for (; !covered && hole != other.spans_.end() && hole->first <= span.last; ++hole) {
      if (hole->first > span.first) rest.Add(span.first, hole->first - 1);
      covered = hole->last >= span.last;
      span.first = hole->last + 1;
    }
    if (!covered) rest.Add(span.first, span.last);
  }
  return rest;
}

void Spans::CopyTo(google::protobuf::RepeatedPtrField<v1::Span>& out) const {
  out.Clear();
  for (const Span& span : spans_) {
    v1::Span& copy = *out.Add();
    copy.set_first(span.first);
    copy.set_last(span.last);
  }
}

std::string Spans::Text(std::string_view noun) const {
  constexpr size_t kListed = 4;
  const bool single = spans_.size() == 1 && spans_[0].first == spans_[0].last;
  std::string text = absl::StrCat(noun, single ? " " : "s ");
  for (size_t i = 0; i < std::min(spans_.size(), kListed); ++i) {
    absl::StrAppend(&text, i == 0 ? "" : ", ", spans_[i].first);
    if (spans_[i].last > spans_[i].first) absl::StrAppend(&text, "-", spans_[i].last);
  }
  return spans_.size() > kListed ? text + " and others" : text;
}

}  // namespace probe
