#include "comparator/analysis/diagnosis/meeting.h"

#include <deque>
#include <span>

#include "common/record/layout.h"

namespace probe {
namespace {

using Kind = Exchange::Kind;
// Stretches that are read as one, end to end.
using Line = std::deque<Stretch>;

int64_t Count(const v1::Tensor& tensor) { return Layout::Of(tensor).ElementCount(); }

int64_t Count(const Line& line) {
  int64_t count = 0;
  for (const Stretch& stretch : line) count += stretch.count;
  return count;
}

// Takes up to `count` elements off the front.
Line Take(Line& line, int64_t count) {
  Line taken;
  while (count > 0 && !line.empty()) {
    Stretch& front = line.front();
    Stretch& part = taken.emplace_back(front);
    part.count = std::min(count, front.count);
    count -= part.count;
    front.first += part.count;
    front.count -= part.count;
    if (front.count == 0) line.pop_front();
  }
  return taken;
}

// One of the calls that a coalesced one stands for, or else the whole.
class Lane {
 public:
  Lane(const Meeting& meeting, std::optional<size_t> number) : meeting_(meeting), number_(number) {}

  Line Inputs(size_t member) const { return LineOf(member, meeting_[member]->exchange.inputs); }
  Line Buffers(size_t member) const { return LineOf(member, meeting_[member]->exchange.buffers); }
  Line Outputs(size_t member) const { return LineOf(member, meeting_[member]->exchange.outputs); }

  // What one member gives to another, if its input is shared out by the sizes of their outputs.
  Line Share(size_t from, int64_t before, int64_t count, int64_t total) const {
    Line line = Inputs(from);
    if (Count(line) != total) return {};
    Take(line, before);
    return Take(line, count);
  }

  // Likewise in an all-to-all.
  Line Parcel(size_t from, size_t to) const {
    const Member& sender = *meeting_[from];
    const std::vector<uint32_t>& inputs = sender.exchange.inputs;
    if (inputs.size() == meeting_.size()) return LineOf(from, std::span(&inputs[to], 1));
    if (inputs.size() != 1) return {};
    const v1::Tensor& tensor = sender.tensor(inputs[0]);
    const std::vector<int64_t>& splits = sender.exchange.splits;
    const int64_t rows = tensor.shape().empty() ? 1 : tensor.shape(0);
    if (rows == 0 || (!splits.empty() && splits.size() != meeting_.size())) return {};
    Line line = Inputs(from);
    Line parcel;
    for (size_t i = 0; i <= to; ++i) {
      const int64_t sent = splits.empty() ? rows / std::ssize(meeting_) : splits[i];
      parcel = Take(line, std::clamp<int64_t>(sent, 0, rows) * (Count(tensor) / rows));
    }
    return parcel;
  }

 private:
  Line LineOf(size_t member, std::span<const uint32_t> positions) const {
    if (number_)
      positions = *number_ < positions.size() ? positions.subspan(*number_, 1) : positions.first(0);
    Line line;
    for (const uint32_t position : positions) {
      const int64_t count = Count(meeting_[member]->tensor(position));
      if (count > 0) line.push_back({meeting_[member], position, 0, count});
    }
    return line;
  }

  const Meeting& meeting_;
  const std::optional<size_t> number_;
};

// One line for each term of the member's output.
std::vector<Line> TermsOf(const Meeting& meeting, const Lane& lane, size_t which) {
  const Exchange& exchange = meeting[which]->exchange;
  const size_t root = std::ranges::find(*exchange.ranks, exchange.root) - exchange.ranks->begin();
  const Kind kind = exchange.kind;
  if (kind == Kind::kBroadcast) return {lane.Inputs(root)};
  if (kind == Kind::kReceive) return {lane.Inputs(0)};
  int64_t before = 0, total = 0;
  if (kind == Kind::kScatter || kind == Kind::kReduceScatter) {
    for (size_t member = 0; member < meeting.size(); ++member) {
      if (member == which) before = total;
      total += Count(lane.Buffers(member));
    }
  }
  const int64_t count = Count(lane.Buffers(which));
  if (kind == Kind::kScatter) return {lane.Share(root, before, count, total)};
  std::vector<Line> terms(exchange.reduces() ? meeting.size() : 1);
  for (size_t member = 0; member < meeting.size(); ++member) {
    const Line given = kind == Kind::kReduceScatter ? lane.Share(member, before, count, total)
                       : kind == Kind::kAllToAll    ? lane.Parcel(member, which)
                                                    : lane.Inputs(member);
    Line& term = terms[exchange.reduces() ? member : 0];
    term.insert(term.end(), given.begin(), given.end());
  }
  return terms;
}

}  // namespace

bool Stretch::whole() const { return count == Count(tensor()); }

std::optional<std::vector<Piece>> PiecesOf(const Meeting& meeting, size_t which) {
  const Exchange& exchange = meeting[which]->exchange;
  std::vector<Piece> pieces;
  for (size_t i = 0; i < (exchange.coalesced ? exchange.outputs.size() : 1); ++i) {
    const Lane lane(meeting, exchange.coalesced ? std::optional(i) : std::nullopt);
    Line output = lane.Outputs(which);
    std::vector<Line> terms = TermsOf(meeting, lane, which);
    const int64_t total = Count(output);
    if (std::ranges::any_of(terms, [&](const Line& term) { return Count(term) != total; })) {
      return std::nullopt;
    }
    while (!output.empty()) {
      int64_t count = output.front().count;
      for (const Line& term : terms) count = std::min(count, term.front().count);
      Piece& piece = pieces.emplace_back(Take(output, count).front());
      for (Line& term : terms) piece.terms.push_back(Take(term, count).front());
    }
  }
  return pieces;
}

}  // namespace probe
