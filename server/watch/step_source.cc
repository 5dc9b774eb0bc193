#include "server/watch/step_source.h"

#include <map>

#include "absl/status/status_macros.h"
#include "query/paged_source.h"
#include "server/shard/store_source.h"

namespace probe {
namespace {

class IndexCursor final : public CallCursor {
 public:
  IndexCursor(const StoreReader& reader, const AttemptKey& key, std::span<const uint64_t> sequences)
      : reader_(reader), key_(key), sequences_(sequences) {}

  absl::StatusOr<bool> Next(v1::Call& call) override {
    if (sequences_.empty()) return false;
    ABSL_ASSIGN_OR_RETURN(call, reader_.Call({key_, sequences_.front()}));
    sequences_ = sequences_.subspan(1);
    return true;
  }

  absl::StatusOr<std::vector<v1::Frame>> Stack(const v1::Call& call) override {
    return reader_.Stack(key_, call.frame());
  }

  absl::StatusOr<std::string> Bytes(v1::Call& call, uint32_t tensor) override {
    return ReadStoredContent(reader_, key_.run, call.tensors(static_cast<int>(tensor)));
  }

 private:
  const StoreReader& reader_;
  const AttemptKey key_;
  std::span<const uint64_t> sequences_;
};

class StepSource final : public RunSource {
 public:
  StepSource(const StoreReader& reader, uint32_t run, uint64_t step, StepIndex index)
      : reader_(reader), run_(run), sequences_(std::move(index.sequences)) {
    for (const stored::Attempt& record : index.attempts) {
      SourceAttempt& attempt = attempts_.emplace_back(SourceAttemptOf(record.attempt(), {}));
      if (sequences_.contains({run_, attempt.rank, attempt.attempt})) attempt.steps.push_back(step);
      if (record.last_step() > step) attempt.steps.push_back(record.last_step());
    }
  }

  const std::string& name() const override { return name_; }
  const std::vector<SourceAttempt>& attempts() const override { return attempts_; }
  // It serves only to revise verdicts, whose summary says what is missing.
  v1::Completeness completeness() const override { return {}; }

  absl::StatusOr<std::unique_ptr<CallCursor>> Open(const SourceAttempt& attempt,
                                                   uint64_t) override {
    const AttemptKey key{run_, attempt.rank, attempt.attempt};
    return std::make_unique<IndexCursor>(reader_, key, sequences_[key]);
  }

 private:
  const StoreReader& reader_;
  const uint32_t run_;
  const std::string name_;
  std::vector<SourceAttempt> attempts_;
  std::map<AttemptKey, std::vector<uint64_t>> sequences_;
};

}  // namespace

absl::StatusOr<StepIndex> ReadStepIndex(const StoreReader& reader, uint32_t run, uint64_t step) {
  StepIndex index;
  // Read first: an attempt that has gone on by now has all of the step in the index.
  ABSL_ASSIGN_OR_RETURN(index.attempts, reader.Attempts(run));
  ABSL_RETURN_IF_ERROR(reader.database().Scan(
      keys::Step(keys::Table::kShared, run, step), "",
      [&](std::string_view at, auto) -> absl::StatusOr<bool> {
        const CallKey key = keys::ParseShared(at);
        std::vector<uint64_t>& sequences = index.sequences[key.attempt];
        if (key.sequence == 0) return true;
        sequences.push_back(key.sequence);
        ABSL_ASSIGN_OR_RETURN(const v1::Verdict verdict, reader.Verdict(key));
        return index.judged = verdict.outcome() != v1::OUTCOME_PENDING;
      }));
  return index;
}

absl::StatusOr<std::unique_ptr<RunSource>> OpenStepSource(const StoreReader& reader, uint32_t run,
                                                          uint64_t step) {
  ABSL_ASSIGN_OR_RETURN(StepIndex index, ReadStepIndex(reader, run, step));
  if (!index.judged) return nullptr;
  return std::make_unique<StepSource>(reader, run, step, std::move(index));
}

}  // namespace probe
