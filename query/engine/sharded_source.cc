#include "query/engine/sharded_source.h"

#include <map>

#include "query/paged_source.h"

namespace probe {
namespace {

using Parts = std::vector<std::unique_ptr<RunSource>>;

class ShardedSource final : public RunSource {
 public:
  ShardedSource(const ShardedRun& run, Parts parts, const v1::Filter& filter)
      : filter_(filter), parts_(std::move(parts)) {
    for (size_t i = 0; i < parts_.size(); ++i) {
      for (const SourceAttempt& own : parts_[i]->attempts()) {
        const uint32_t shown = run.Shown(run.holders()[i], own.rank, own.attempt);
        // One that has begun since the run was looked for may have no number of its own yet.
        const std::optional<ShardedRun::Location> known = run.Locate(own.rank, shown);
        if (!known || known->shard != run.holders()[i]) continue;
        if (Chosen(filter.attempts(), shown)) origins_[{own.rank, shown}] = {&*parts_[i], &own};
      }
    }
    for (const auto& [id, from] : origins_) attempts_.emplace_back(*from.own).attempt = id.second;
  }

  const std::string& name() const override { return parts_.front()->name(); }
  const std::vector<SourceAttempt>& attempts() const override { return attempts_; }
  v1::Completeness completeness() const override { return CompletenessOf(attempts_, filter_); }

  absl::StatusOr<std::unique_ptr<CallCursor>> Open(const SourceAttempt& attempt,
                                                   uint64_t step) override {
    const Origin& from = origins_.at({attempt.rank, attempt.attempt});
    return from.part->Open(*from.own, step);
  }

 private:
  struct Origin {
    RunSource* part = nullptr;
    const SourceAttempt* own = nullptr;
  };

  const v1::Filter filter_;
  const Parts parts_;
  std::map<std::pair<uint32_t, uint32_t>, Origin> origins_;
  std::vector<SourceAttempt> attempts_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<RunSource>> OpenShardedSource(const FanOut& fan_out,
                                                             const ShardedRun& run,
                                                             const v1::Filter& filter) {
  const auto open = [&](size_t shard) {
    return fan_out[shard].OpenSource(fan_out.caller(), run.name(), run.Widened(filter));
  };
  ABSL_ASSIGN_OR_RETURN(Parts parts,
                        fan_out.FromEach<std::unique_ptr<RunSource>>(run.holders(), open));
  return JoinSources(run, std::move(parts), filter);
}

std::unique_ptr<RunSource> JoinSources(const ShardedRun& run, Parts parts,
                                       const v1::Filter& filter) {
  if (run.whole()) return std::move(parts[0]);
  return std::make_unique<ShardedSource>(run, std::move(parts), filter);
}

}  // namespace probe
