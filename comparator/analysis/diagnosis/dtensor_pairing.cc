#include "comparator/analysis/diagnosis/dtensor_pairing.h"

#include <bit>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "common/record/across_ranks.h"
#include "common/record/sharding.h"

namespace probe {
namespace {

// These bound the memory. The calls beyond them keep the skip that they have.
constexpr size_t kMostCallKinds = 1 << 20;
constexpr size_t kMostWaitingRecords = 100'000;

// All that the ranks' records of one call have in common.
class CallKind {
 public:
  explicit CallKind(const v1::Call& call) : call_(call) {
    Mix(call.op().name().text(), call.phase(), call.module().name().text());
    for (const v1::Argument& argument : call.arguments()) Add(argument.value());
    Mix(mesh_);
  }

  uint64_t hash() const { return hash_; }
  // Of the largest mesh, since the items of a foreach call may lie on several.
  size_t ranks() const { return ranks_; }

 private:
  void Mix(const auto&... parts) { hash_ = absl::HashOf(hash_, parts...); }

  void Add(const v1::Value& value) {
    Mix(value.kind_case(), value.integer(), std::bit_cast<uint64_t>(value.real()), value.boolean(),
        value.complex().real(), value.complex().imaginary(), value.text().text(), value.dtype());
    for (const v1::Value& item : value.list().items()) Add(item);
    if (value.has_tensor()) Add(call_.tensors(static_cast<int>(value.tensor())));
  }

  void Add(const v1::Tensor& tensor) {
    Mix(tensor.dtype());
    const std::optional<v1::Sharding> sharding =
        tensor.has_type() ? ParseSharding(tensor.sharding().text()) : std::nullopt;
    const bool says_shape = sharding && !sharding->shape().empty();
    Mix(absl::MakeConstSpan(says_shape ? sharding->shape() : tensor.shape()));
    if (!sharding) return;
    Mix(PlacementsText(*sharding));
    if (std::cmp_less_equal(MeshSize(*sharding), ranks_)) return;
    ranks_ = MeshSize(*sharding);
    mesh_ = sharding->mesh();
  }

  const v1::Call& call_;
  uint64_t hash_ = 0;
  size_t ranks_ = 0;
  std::string mesh_;
};

absl::StatusOr<bool> NextDTensorCall(CallCursor& cursor, v1::Call& call) {
  while (true) {
    ABSL_ASSIGN_OR_RETURN(const bool more, cursor.Next(call));
    if (!more || IsDTensorCall(call)) return more;
  }
}

class StepPairing {
 public:
  StepPairing(RunSource& source, uint64_t step, const DTensorPairing& pairing)
      : source_(source), step_(step), pairing_(pairing) {}

  absl::Status AddRank(const SourceAttempt& attempt) {
    ABSL_ASSIGN_OR_RETURN(auto cursor, source_.Open(attempt, step_));
    absl::flat_hash_map<uint64_t, uint64_t> counts;
    for (v1::Call call; counts.size() < kMostCallKinds;) {
      ABSL_ASSIGN_OR_RETURN(const bool more, NextDTensorCall(*cursor, call));
      if (!more) break;
      ++counts[CallKind(call).hash()];
    }
    if (counts.empty()) return absl::OkStatus();
    const bool lost_calls = std::ranges::any_of(attempt.gaps, [&](const v1::Gap& gap) {
      return gap.step() == step_ && gap.calls() > 0 &&
             gap.reason() != v1::Gap::REASON_COMPILED_KERNEL;
    });
    for (const auto& [kind, count] : counts) {
      if (census_.size() == kMostCallKinds && !census_.contains(kind)) continue;
      Census& census = census_.try_emplace(kind, Census{.calls = count}).first->second;
      ++census.ranks;
      census.in_step = census.in_step && census.calls == count && !lost_calls;
    }
    ABSL_ASSIGN_OR_RETURN(cursor, source_.Open(attempt, step_));
    readers_.push_back({&attempt, std::move(cursor)});
    return absl::OkStatus();
  }

  // A rank is read no further while its latest call waits for others, unless all ranks wait.
  absl::Status Run() {
    for (bool stuck = false; !std::ranges::all_of(readers_, &Reader::done);) {
      bool moved = false;
      for (Reader& reader : readers_) {
        if (reader.done || (!stuck && reader.awaited && open_.contains(*reader.awaited))) continue;
        ABSL_RETURN_IF_ERROR(Advance(reader));
        moved = true;
      }
      stuck = !moved;
      if (waiting_ < kMostWaitingRecords) continue;
      open_.clear();
      waiting_ = 0;
    }
    return pairing_.at_end();
  }

 private:
  // Of one kind of call.
  struct Census {
    uint64_t calls = 0;  // On the first rank.
    size_t ranks = 0;
    bool in_step = true;
  };
  // A kind, and how many of that kind came before.
  using Key = std::pair<uint64_t, uint64_t>;
  struct Reader {
    const SourceAttempt* attempt;
    std::unique_ptr<CallCursor> cursor;
    absl::flat_hash_map<uint64_t, uint64_t> counts;
    std::optional<Key> awaited;
    bool done = false;
  };

  absl::Status Advance(Reader& reader) {
    DTensorRecord record{reader.attempt, reader.cursor.get()};
    ABSL_ASSIGN_OR_RETURN(const bool more, NextDTensorCall(*reader.cursor, record.call));
    reader.done = !more;
    if (reader.done) return absl::OkStatus();
    const CallKind kind(record.call);
    const auto census = census_.find(kind.hash());
    if (census == census_.end()) return absl::OkStatus();
    if (kind.ranks() == 0) return pairing_.unpaired(std::move(record), "its mesh is not known");
    if (census->second.ranks != kind.ranks()) {
      return pairing_.unpaired(std::move(record),
                               "some rank of its mesh has no record of such a call in this step");
    }
    if (!census->second.in_step) {
      return pairing_.unpaired(std::move(record),
                               "the ranks of its mesh recorded different numbers of such calls, or "
                               "lost some, so its counterparts cannot be told");
    }
    const Key key = reader.awaited.emplace(kind.hash(), reader.counts[kind.hash()]++);
    std::vector<DTensorRecord>& records = open_[key];
    records.push_back(std::move(record));
    if (++waiting_; records.size() < kind.ranks()) return absl::OkStatus();
    std::vector<DTensorRecord> all = std::move(open_.extract(key).mapped());
    waiting_ -= all.size();
    std::ranges::sort(all, {}, [](const DTensorRecord& each) { return each.attempt->rank; });
    return pairing_.paired(std::move(all));
  }

  RunSource& source_;
  const uint64_t step_;
  const DTensorPairing& pairing_;
  absl::flat_hash_map<uint64_t, Census> census_;
  std::vector<Reader> readers_;
  absl::flat_hash_map<Key, std::vector<DTensorRecord>> open_;
  size_t waiting_ = 0;
};

}  // namespace

absl::Status PairDTensorCalls(RunSource& source, const Job& job, uint64_t step,
                              const DTensorPairing& pairing) {
  StepPairing of_step(source, step, pairing);
  for (const auto& [rank, attempt] : job) {
    if (HasStep(*attempt, step)) ABSL_RETURN_IF_ERROR(of_step.AddRank(*attempt));
  }
  return of_step.Run();
}

}  // namespace probe
