#include "server/cluster/cluster_source.h"

#include <optional>

#include "query/paged_source.h"

namespace probe {
namespace {

// What one server has of a run: all of it, or the calls of `step` that concern other ranks.
class PeerPages final : public RunPages {
 public:
  PeerPages(FanOut& fan_out, size_t server, std::string run, std::optional<uint64_t> step)
      : fan_out_(fan_out), server_(server), run_(std::move(run)), step_(step) {}

  absl::Status ListSteps(const v1::Filter& filter, Reply<v1::ListStepsResponse> visit) override {
    if (step_) {
      v1::SharedStepQuestion question;
      question.set_run(run_);
      question.set_step(*step_);
      return fan_out_.Stream<v1::ListStepsResponse>(server_, question, visit);
    }
    v1::ListStepsRequest request;
    request.set_run(run_);
    *request.mutable_filter() = filter;
    return fan_out_.Stream<v1::ListStepsResponse>(server_, request, visit);
  }

  absl::Status ReadCalls(const v1::ReadCallsRequest& request,
                         Reply<v1::ReadCallsResponse> visit) override {
    if (!step_) return fan_out_.Stream<v1::ReadCallsResponse>(server_, request, visit);
    v1::SharedCallsQuestion question;
    *question.mutable_request() = request;
    return fan_out_.Stream<v1::ReadCallsResponse>(server_, question, visit);
  }

  absl::Status ReadChunks(std::string_view digests,
                          absl::FunctionRef<absl::Status(std::string_view)> take) override {
    v1::ReadChunksRequest request;
    request.set_run(run_);
    request.set_digests(digests);
    absl::Status taken;
    taken.Update(fan_out_.Stream<v1::ReadChunksResponse>(
        server_, request, [&](const v1::ReadChunksResponse& response) {
          for (const v1::Chunk& chunk : response.chunks()) {
            if (taken.ok()) taken = take(absl::Cord(chunk.data()).Flatten());
          }
          return taken.ok();
        }));
    return taken;
  }

 private:
  FanOut& fan_out_;
  const size_t server_;
  const std::string run_;
  const std::optional<uint64_t> step_;
};

using Parts = std::vector<std::unique_ptr<RunSource>>;

class ClusterSource final : public RunSource {
 public:
  // `parts` are those of the run's holders.
  ClusterSource(const ClusterRun& run, Parts parts, const v1::Filter& filter)
      : name_(run.name()), filter_(filter), parts_(std::move(parts)) {
    for (size_t i = 0; i < parts_.size(); ++i) {
      for (const SourceAttempt& own : parts_[i]->attempts()) {
        const uint32_t shown = run.Shown(run.holders()[i], own.rank, own.attempt);
        // One that has begun since the run was looked for may have no number of its own yet.
        const ClusterRun::Attempt* known = run.FindAttempt(own.rank, shown);
        if (known == nullptr || known->server != run.holders()[i]) continue;
        if (Chosen(filter.attempts(), shown)) places_[{own.rank, shown}] = {&*parts_[i], &own};
      }
    }
    for (const auto& [id, place] : places_) attempts_.emplace_back(*place.own).attempt = id.second;
  }

  const std::string& name() const override { return name_; }
  const std::vector<SourceAttempt>& attempts() const override { return attempts_; }
  v1::Completeness completeness() const override { return CompletenessOf(attempts_, filter_); }

  absl::StatusOr<std::unique_ptr<CallCursor>> Open(const SourceAttempt& attempt,
                                                   uint64_t step) override {
    const Origin& place = places_.at({attempt.rank, attempt.attempt});
    return place.part->Open(*place.own, step);
  }

 private:
  struct Origin {
    RunSource* part = nullptr;
    const SourceAttempt* own = nullptr;
  };

  const std::string name_;
  const v1::Filter filter_;
  const Parts parts_;
  std::map<std::pair<uint32_t, uint32_t>, Origin> places_;
  std::vector<SourceAttempt> attempts_;
};

absl::StatusOr<Parts> OpenParts(FanOut& fan_out, const ClusterRun& run, const v1::Filter& filter,
                                std::optional<uint64_t> step) {
  return fan_out.FromEach<std::unique_ptr<RunSource>>(run.holders(), [&](size_t server) {
    return OpenPagedSource(run.name(),
                           std::make_unique<PeerPages>(fan_out, server, run.name(), step), filter);
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<RunSource>> OpenClusterSource(FanOut& fan_out, const ClusterRun& run,
                                                             const v1::Filter& filter) {
  ABSL_ASSIGN_OR_RETURN(Parts parts, OpenParts(fan_out, run, run.Widened(filter), std::nullopt));
  return std::make_unique<ClusterSource>(run, std::move(parts), filter);
}

absl::StatusOr<std::unique_ptr<RunSource>> OpenClusterStep(FanOut& fan_out, const ClusterRun& run,
                                                           uint64_t step) {
  ABSL_ASSIGN_OR_RETURN(Parts parts, OpenParts(fan_out, run, {}, step));
  if (std::ranges::any_of(parts, [](const auto& part) { return part->attempts().empty(); })) {
    return nullptr;
  }
  return std::make_unique<ClusterSource>(run, std::move(parts), v1::Filter());
}

}  // namespace probe
