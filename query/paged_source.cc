#include "query/paged_source.h"

#include <map>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/completeness/capture_gaps.h"
#include "common/record/content.h"
#include "common/record/jobs.h"

namespace probe {
namespace {

constexpr uint32_t kPageBytes = 256 << 10;
// A deeper stack loses its outermost frames, as it does in every other answer of a server.
constexpr size_t kMaxFrames = 256;

// The result has no steps yet.
SourceAttempt SourceAttemptOf(const v1::Attempt& given, const v1::Filter& filter) {
  SourceAttempt attempt{given.rank(), given.attempt(), given.environment()};
  // The counts may be a second old, so a budget is taken to have left calls out.
  attempt.sampled =
      given.coverage().budget() > 0 || given.coverage().sent_calls() < given.coverage().calls();
  attempt.finished = given.finished();
  attempt.connected = given.connected();
  attempt.last_step = given.last_step();
  attempt.shortfall = given.shortfall();
  if (given.has_coverage()) attempt.coverage = given.coverage();
  attempt.gaps = GapsInSteps(given, filter);
  return attempt;
}

}  // namespace

class PagedSource::Cursor final : public CallCursor {
 public:
  Cursor(const PagedSource& source, v1::ReadCallsRequest request)
      : source_(source), request_(std::move(request)) {}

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
    const v1::Tensor& described = call.tensors(static_cast<int>(tensor));
    if (!described.has_content()) {
      return absl::NotFoundError("the tensor's bytes were not captured");
    }
    std::string bytes(described.content().size_bytes(), '\0');
    ABSL_RETURN_IF_ERROR(AssembleContent(described.content(),
                                         std::bind_front(&Cursor::ReadChunks, this), bytes.data()));
    return bytes;
  }

 private:
  // Stops at the first error of `take`, and returns it.
  absl::Status ReadChunks(std::string_view digests,
                          absl::FunctionRef<absl::Status(std::string_view)> take) const {
    v1::ReadChunksRequest request;
    request.set_run(source_.run_);
    request.set_digests(digests);
    absl::Status taken;
    taken.Update(source_.queries_.Stream<v1::ReadChunksResponse>(
        source_.caller_, request, [&](const v1::ReadChunksResponse& response) {
          for (const v1::Chunk& chunk : response.chunks()) {
            if (taken.ok()) taken = take(absl::Cord(chunk.data()).Flatten());
          }
          return taken.ok();
        }));
    return taken;
  }

  absl::Status ReadPage() {
    page_.Clear();
    next_ = 0;
    // With `page_bytes`, the answer has one response at most.
    ABSL_ASSIGN_OR_RETURN(auto page,
                          source_.queries_.Ask<v1::ReadCallsResponse>(source_.caller_, request_));
    for (v1::Frame& frame : *page.mutable_frames()) {
      const uint32_t id = frame.id();
      frames_.try_emplace(id, std::move(frame));
    }
    page_.Swap(page.mutable_calls());
    if (page_.empty()) {
      return absl::DataLossError(
          absl::StrCat("records of the run \"", source_.name_, "\" went while it was being read"));
    }
    const uint64_t last = page_.rbegin()->sequence();
    if (last == request_.last_sequence()) request_.set_last_sequence(0);
    request_.set_first_sequence(std::max(last, last + 1));
    return absl::OkStatus();
  }

  const PagedSource& source_;
  v1::ReadCallsRequest request_;  // For the next page.
  google::protobuf::RepeatedPtrField<v1::Call> page_;
  int next_ = 0;
  absl::flat_hash_map<uint32_t, v1::Frame> frames_;
};

absl::StatusOr<std::unique_ptr<PagedSource>> PagedSource::Open(const Queries& queries,
                                                               Caller caller, std::string run,
                                                               const v1::Filter& filter) {
  auto source = std::make_unique<PagedSource>(queries, std::move(caller), std::move(run), filter);
  v1::ListStepsRequest request;
  request.set_run(source->run_);
  *request.mutable_filter() = filter;
  ABSL_RETURN_IF_ERROR(queries.Stream<v1::ListStepsResponse>(
      source->caller_, request, [&](const auto& page) { return source->Add(page), true; }));
  return source;
}

PagedSource::PagedSource(const Queries& queries, Caller caller, std::string run, v1::Filter filter)
    : queries_(queries),
      caller_(std::move(caller)),
      run_(std::move(run)),
      name_(SplitJobName(run_).value_or(JobNameParts{run_}).run),
      filter_(std::move(filter)) {}

void PagedSource::Add(const v1::ListStepsResponse& page) {
  const v1::Attempt& given = page.attempt();
  if (attempts_.empty() || attempts_.back().rank != given.rank() ||
      attempts_.back().attempt != given.attempt()) {
    attempts_.push_back(SourceAttemptOf(given, filter_));
  }
  for (const v1::ListStepsResponse::Step& step : page.steps()) {
    attempts_.back().steps.push_back(step.step());
    attempts_.back().records += step.records();
    spans_[{given.rank(), given.attempt(), step.step()}] = {step.first_sequence(),
                                                            step.last_sequence()};
  }
}

v1::Completeness PagedSource::completeness() const { return CompletenessOf(attempts_, filter_); }

absl::StatusOr<std::unique_ptr<CallCursor>> PagedSource::Open(const SourceAttempt& attempt,
                                                              uint64_t step) {
  const auto span = spans_.find({attempt.rank, attempt.attempt, step});
  if (span == spans_.end()) {
    return absl::NotFoundError(
        absl::StrCat("the run \"", name_, "\" has no step ", step, " of rank ", attempt.rank));
  }
  v1::ReadCallsRequest request;
  request.set_run(run_);
  request.set_rank(attempt.rank);
  request.set_attempt(attempt.attempt);
  request.add_steps(step);
  request.set_first_sequence(span->second.first);
  request.set_last_sequence(span->second.second);
  request.set_page_bytes(kPageBytes);
  return std::make_unique<Cursor>(*this, std::move(request));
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

}  // namespace probe
