#include "query/paged_source.h"

#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/completeness/capture_gaps.h"
#include "common/record/content.h"

namespace probe {
namespace {

constexpr uint32_t kPageBytes = 256 << 10;
// A deeper stack loses its outermost frames, as it does in every other answer of a server.
constexpr size_t kMaxFrames = 256;
using Step = v1::ListStepsResponse::Step;

class PagedCursor final : public CallCursor {
 public:
  PagedCursor(RunPages& pages, v1::ReadCallsRequest request)
      : pages_(pages), request_(std::move(request)) {}

  absl::StatusOr<bool> Next(v1::Call& call) override {
    if (next_ == page_.size()) {
      if (request_.first_sequence() > request_.last_sequence()) return false;
      ABSL_RETURN_IF_ERROR(ReadPage());
    }
    call.Swap(page_.Mutable(next_++));
    return true;
  }

  absl::StatusOr<std::vector<v1::Frame>> Stack(const v1::Call& call) override {
    std::vector<v1::Frame> stack;
    for (auto frame = frames_.find(call.frame());
         frame != frames_.end() && stack.size() < kMaxFrames;
         frame = frames_.find(frame->second.caller())) {
      stack.push_back(frame->second);
    }
    return stack;
  }

  absl::StatusOr<std::string> Bytes(v1::Call& call, uint32_t tensor) override {
    return ReadContent(pages_, call.tensors(static_cast<int>(tensor)));
  }

 private:
  absl::Status ReadPage() {
    page_.Clear();
    next_ = 0;
    ABSL_RETURN_IF_ERROR(pages_.ReadCalls(request_, [&](const v1::ReadCallsResponse& page) {
      for (const v1::Frame& frame : page.frames()) frames_.try_emplace(frame.id(), frame);
      page_.MergeFrom(page.calls());
      return true;
    }));
    if (page_.empty()) {
      return absl::DataLossError(
          absl::StrCat("records of the run \"", request_.run(), "\" went while it was being read"));
    }
    const uint64_t last = page_.rbegin()->sequence();
    if (last == request_.last_sequence()) request_.set_last_sequence(0);
    request_.set_first_sequence(std::max(last, last + 1));
    return absl::OkStatus();
  }

  RunPages& pages_;
  v1::ReadCallsRequest request_;  // For the next page.
  google::protobuf::RepeatedPtrField<v1::Call> page_;
  int next_ = 0;
  absl::flat_hash_map<uint32_t, v1::Frame> frames_;
};

class PagedSource final : public RunSource {
 public:
  PagedSource(std::string run, std::unique_ptr<RunPages> pages)
      : run_(std::move(run)), pages_(std::move(pages)) {}

  absl::Status List(const v1::Filter& filter) {
    filter_ = filter;
    return pages_->ListSteps(filter, [&](const v1::ListStepsResponse& page) {
      const v1::Attempt& given = page.attempt();
      if (attempts_.empty() || attempts_.back().rank != given.rank() ||
          attempts_.back().attempt != given.attempt()) {
        attempts_.push_back(SourceAttemptOf(given, filter));
      }
      for (const Step& step : page.steps()) {
        attempts_.back().steps.push_back(step.step());
        attempts_.back().records += step.records();
        spans_[{given.rank(), given.attempt(), step.step()}] = {step.first_sequence(),
                                                                step.last_sequence()};
      }
      return true;
    });
  }

  const std::string& name() const override { return run_; }
  const std::vector<SourceAttempt>& attempts() const override { return attempts_; }
  v1::Completeness completeness() const override { return CompletenessOf(attempts_, filter_); }

  absl::StatusOr<std::unique_ptr<CallCursor>> Open(const SourceAttempt& attempt,
                                                   uint64_t step) override {
    const auto span = spans_.find({attempt.rank, attempt.attempt, step});
    if (span == spans_.end()) {
      return absl::NotFoundError(
          absl::StrCat("the run \"", run_, "\" has no step ", step, " of rank ", attempt.rank));
    }
    v1::ReadCallsRequest request;
    request.set_run(run_);
    request.set_rank(attempt.rank);
    request.set_attempt(attempt.attempt);
    request.add_steps(step);
    request.set_first_sequence(span->second.first);
    request.set_last_sequence(span->second.second);
    request.set_page_bytes(kPageBytes);
    return std::make_unique<PagedCursor>(*pages_, std::move(request));
  }

 private:
  const std::string run_;
  const std::unique_ptr<RunPages> pages_;
  v1::Filter filter_;
  std::vector<SourceAttempt> attempts_;
  // The first and last sequence, by rank, attempt and step.
  std::map<std::tuple<uint32_t, uint32_t, uint64_t>, std::pair<uint64_t, uint64_t>> spans_;
};

}  // namespace

SourceAttempt SourceAttemptOf(const v1::Attempt& given, const v1::Filter& filter) {
  SourceAttempt attempt{given.rank(), given.attempt(), given.environment()};
  attempt.sampled = given.coverage().sent_calls() < given.coverage().calls();
  attempt.finished = given.finished();
  attempt.connected = given.connected();
  attempt.last_step = given.last_step();
  attempt.shortfall = given.shortfall();
  if (given.has_coverage()) attempt.coverage = given.coverage();
  attempt.gaps = GapsInSteps(given, filter);
  return attempt;
}

v1::Completeness CompletenessOf(const std::vector<SourceAttempt>& attempts,
                                const v1::Filter& filter) {
  Attempts facts;
  Spans steps;
  for (const SourceAttempt& attempt : attempts) {
    v1::Attempt& fact = *facts.Add();
    fact.set_rank(attempt.rank);
    fact.set_attempt(attempt.attempt);
    *fact.mutable_environment() = attempt.environment;
    fact.mutable_gaps()->Assign(attempt.gaps.begin(), attempt.gaps.end());
    fact.set_finished(attempt.finished);
    fact.set_connected(attempt.connected);
    fact.set_last_step(attempt.last_step);
    *fact.mutable_shortfall() = attempt.shortfall;
    if (attempt.coverage) *fact.mutable_coverage() = *attempt.coverage;
    steps.Add(Spans::Of(attempt.steps));
  }
  v1::Completeness completeness = CaptureGaps(facts, filter);
  if (!ChecksOverflow(facts))
    AddUnmatchedFilters(UnmatchedSteps(filter, steps, facts), completeness);
  return completeness;
}

absl::StatusOr<std::string> ReadContent(RunPages& pages, const v1::Tensor& described) {
  if (!described.has_content()) return absl::NotFoundError("the tensor's bytes were not captured");
  std::string bytes(described.content().size_bytes(), '\0');
  ABSL_RETURN_IF_ERROR(AssembleContent(
      described.content(),
      [&](std::string_view digests, absl::FunctionRef<absl::Status(std::string_view)> take) {
        return pages.ReadChunks(digests, take);
      },
      bytes.data()));
  return bytes;
}

absl::StatusOr<std::unique_ptr<RunSource>> OpenPagedSource(std::string run,
                                                           std::unique_ptr<RunPages> pages,
                                                           const v1::Filter& filter) {
  auto source = std::make_unique<PagedSource>(std::move(run), std::move(pages));
  ABSL_RETURN_IF_ERROR(source->List(filter));
  return source;
}

}  // namespace probe
