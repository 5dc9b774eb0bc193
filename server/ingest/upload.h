// One stream of one attempt on its way into the store, whether it comes by gRPC or in files.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "server/ingest/checks.h"
#include "server/ingest/intake.h"
#include "server/store/store.h"
#include "server/store/writer.h"

namespace probe {

// What all uploads have brought, for the metrics.
struct Arrivals {
  std::atomic<uint64_t> records = 0;
  std::atomic<uint64_t> chunk_bytes = 0;
};

// Where uploads go. What it refers to must outlive them.
struct Destination : Store {
  // Called after calls may have been queued.
  std::function<void()> on_calls;
  // Whether the queued calls are being judged.
  std::function<bool()> is_judging = [] { return false; };
  std::shared_ptr<Arrivals> arrivals = std::make_shared<Arrivals>();
};

// Its attempt counts as connected while it lives. Drop it after an error. Not thread-safe.
class Upload {
 public:
  static absl::StatusOr<std::unique_ptr<Upload>> Open(const Destination& destination,
                                                      const v1::Hello& hello, Verdicts verdicts);
  // Stores the batches that were taken, if it can.
  ~Upload();

  // Checks a message that follows the hello. It may be stored only later.
  absl::Status Take(Received received);
  // Makes all that was taken durable, and gives the news that this stream has not been told.
  absl::StatusOr<v1::UploadResponse> Acknowledge();

 private:
  Upload(const Destination& destination, const AttemptKey& key, Verdicts verdicts);

  // Adds the job's new failures and, if they were asked for, the attempt's verdicts.
  absl::Status AddFindings(v1::UploadResponse& response);

  const Destination& destination_;
  const AttemptKey key_;
  const Verdicts verdicts_;
  Intake intake_;
  std::optional<uint64_t> durable_;  // Unset while there are entries that are not synced.
  uint64_t told_order_ = 0;
  uint64_t told_removals_ = 0;
  int64_t told_damage_ = 0;
  std::set<std::string> told_failed_ops_;
  std::set<std::pair<std::string, v1::Cause>> told_failures_;
  bool verdicts_asked_ = false;
};

}  // namespace probe
