// The queries that read a run's records and store nothing. Each opens the run as a RunSource, and
// so works alike on a lone server, a group and a dump.
#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "comparator/analysis/compare/compare.h"
#include "comparator/analysis/diagnosis/first_nan.h"
#include "comparator/analysis/diagnosis/rank_check.h"
#include "query/engine/handlers.h"
#include "query/engine/sharded_source.h"

namespace probe::engine {
namespace {

// Answers a request that has a `run` and an `extent` with `kAnalyse`.
template <typename Request, auto kAnalyse>
auto Analyse(const FanOut& fan_out, const Request& request)
    -> std::invoke_result_t<decltype(kAnalyse), RunSource&, bool (*)()> {
  v1::Filter filter;
  *filter.mutable_ranks() = request.extent().ranks();
  *filter.mutable_steps() = request.extent().steps();
  *filter.mutable_attempts() = request.extent().attempts();
  ABSL_ASSIGN_OR_RETURN(const ShardedRun run,
                        ShardedRun::FindNumbered(fan_out, request.run(), filter.ranks()));
  ABSL_ASSIGN_OR_RETURN(const auto source, OpenShardedSource(fan_out, run, filter));
  return kAnalyse(*source, [&] { return fan_out.caller().Gone(); });
}

// Lets only a few comparisons run at once in a process, which bounds its memory. Thread-safe.
class Turns {
 public:
  // Waits a short while for a turn, and returns whether it has got one.
  bool Take() {
    constexpr int kMostAtOnce = 2;
    const auto free = [this]() ABSL_SHARED_LOCKS_REQUIRED(mu_) { return taken_ < kMostAtOnce; };
    absl::MutexLock lock(mu_);
    if (!mu_.AwaitWithTimeout(absl::Condition(&free), absl::Milliseconds(250))) return false;
    ++taken_;
    return true;
  }
  void Return() {
    absl::MutexLock lock(mu_);
    --taken_;
  }

 private:
  absl::Mutex mu_;
  int taken_ ABSL_GUARDED_BY(mu_) = 0;
};

absl::Status Compare(const FanOut& fan_out, const v1::CompareRequest& request,
                     Reply<v1::CompareResponse> reply) {
  constexpr int64_t kMostTensorBytes = 256 << 20;
  ABSL_ASSIGN_OR_RETURN(const auto tested, ShardedRun::FindNumbered(fan_out, request.tested()));
  ABSL_ASSIGN_OR_RETURN(const auto reference,
                        ShardedRun::FindNumbered(fan_out, request.reference()));
  const auto take = [&](v1::CompareResponse& response) {
    return !fan_out.caller().Gone() && reply(response);
  };
  static absl::NoDestructor<Turns> turns;
  while (!turns->Take()) {
    if (v1::CompareResponse waiting; !take(waiting)) return ReaderHasGone();
  }
  const absl::Cleanup leave = [] { turns->Return(); };
  const v1::Filter filter = FilterOf(request.options());
  ABSL_ASSIGN_OR_RETURN(const auto own, OpenShardedSource(fan_out, tested, filter));
  ABSL_ASSIGN_OR_RETURN(const auto other, OpenShardedSource(fan_out, reference, filter));
  return CompareRuns(*own, *other, request.options(), kMostTensorBytes, take);
}

}  // namespace

void AddAnalyses(Table& table) {
  table.Add(Analyse<v1::FindFirstNanRequest, FindFirstNan>);
  table.Add(Analyse<v1::CheckRanksRequest, CheckRanks>);
  table.Add(Compare);
}

}  // namespace probe::engine
