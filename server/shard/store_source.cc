#include "server/shard/store_source.h"

#include <map>

#include "absl/status/status_macros.h"
#include "google/protobuf/io/coded_stream.h"
#include "query/paged_source.h"
#include "server/shard/calls.h"
#include "server/shard/summary.h"

namespace probe {
namespace {

constexpr int kStepsInPage = 20'000;

// The store wrote the call's fields in order, and only numbers come before the step.
uint64_t StepOf(std::string_view call) {
  google::protobuf::io::CodedInputStream in(reinterpret_cast<const uint8_t*>(call.data()),
                                            static_cast<int>(call.size()));
  constexpr uint32_t kStepTag = v1::Call::kStepFieldNumber << 3;
  uint64_t value = 0;
  for (uint32_t tag = in.ReadTag(); tag != 0 && tag <= kStepTag && in.ReadVarint64(&value);
       tag = in.ReadTag()) {
    if (tag == kStepTag) return value;
  }
  return 0;
}

class StorePages final : public RunPages {
 public:
  StorePages(const StoreReader& reader, const Presence& presence, uint32_t run)
      : reader_(reader), presence_(presence), run_(run) {}

  absl::Status ListSteps(const v1::Filter& filter,
                         absl::FunctionRef<bool(const v1::ListStepsResponse&)> visit) override {
    return ListStoredSteps(reader_, presence_, run_, filter, visit);
  }

  absl::Status ReadCalls(const v1::ReadCallsRequest& request,
                         absl::FunctionRef<bool(const v1::ReadCallsResponse&)> visit) override {
    return ReadCallPages(reader_, run_, request, visit);
  }

  absl::Status ReadChunks(std::string_view digests,
                          absl::FunctionRef<absl::Status(std::string_view)> take) override {
    absl::Status taken;
    taken.Update(reader_.ReadChunks(run_, digests, [&](StoreReader::Chunks& chunks) {
      for (const v1::Chunk& chunk : chunks) {
        if (taken.ok()) taken = take(absl::Cord(chunk.data()).Flatten());
      }
      return taken.ok();
    }));
    return taken;
  }

 private:
  const StoreReader& reader_;
  const Presence& presence_;
  const uint32_t run_;
};

}  // namespace

absl::Status ListStoredSteps(const StoreReader& reader, const Presence& presence, uint32_t run,
                             const v1::Filter& filter,
                             absl::FunctionRef<bool(const v1::ListStepsResponse&)> take) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<stored::Attempt> attempts, reader.Attempts(run));
  for (const stored::Attempt& record : attempts) {
    const AttemptKey key{run, record.attempt().rank(), record.attempt().attempt()};
    if (!Chosen(filter.ranks(), key.rank) || !Chosen(filter.attempts(), key.attempt)) continue;
    std::map<uint64_t, v1::ListStepsResponse::Step> steps;
    ABSL_RETURN_IF_ERROR(reader.database().Scan(
        keys::Calls(key), "", [&](std::string_view at, std::string_view value) {
          v1::ListStepsResponse::Step& step = steps[StepOf(value)];
          step.set_last_sequence(keys::ParseCall(at).sequence);
          if (step.records() == 0) step.set_first_sequence(step.last_sequence());
          step.set_records(step.records() + 1);
          return true;
        }));
    auto next = steps.begin();
    do {
      v1::ListStepsResponse page;
      *page.mutable_attempt() = DescribeAttempt(record, run, presence);
      for (; next != steps.end() && page.steps_size() < kStepsInPage; ++next) {
        next->second.set_step(next->first);
        if (Chosen(filter.steps(), next->first)) *page.add_steps() = next->second;
      }
      if (!take(page)) return absl::CancelledError("the reader has gone");
    } while (next != steps.end());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadStoredContent(const StoreReader& reader, uint32_t run,
                                              const v1::Tensor& tensor) {
  const Presence nobody;
  StorePages pages(reader, nobody, run);
  return ReadContent(pages, tensor);
}

absl::StatusOr<std::unique_ptr<RunSource>> OpenStoreSource(const StoreReader& reader,
                                                           const Presence& presence,
                                                           const stored::Run& run,
                                                           const v1::Filter& filter) {
  return OpenPagedSource(run.name(), std::make_unique<StorePages>(reader, presence, run.id()),
                         filter);
}

}  // namespace probe
