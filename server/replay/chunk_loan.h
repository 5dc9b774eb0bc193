// Lets workers fetch chunks that need not be in this server's store, as those of a DTensor's shards
// are not when its ranks send to several servers.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "server/store/reader.h"

namespace probe {

// There is one lender at a time. Thread-safe.
class ChunkLoan {
 public:
  // The `run_id` of a job whose chunks are lent. No run has it.
  static constexpr uint32_t kRunId = 0;

  using Take = absl::FunctionRef<bool(StoreReader::Chunks&)>;
  // As StoreReader::ReadChunks. Several threads may call it at once.
  using Lender = std::function<absl::Status(std::string_view digests, Take take)>;

  // Null ends the loan. It waits for the reads of the lender before.
  void SetLender(Lender lender) {
    absl::MutexLock lock(mu_);
    lender_ = std::move(lender);
  }

  absl::Status Read(std::string_view digests, Take take) const {
    absl::ReaderMutexLock lock(mu_);
    return lender_ ? lender_(digests, take) : absl::NotFoundError("nobody waits for this job");
  }

 private:
  mutable absl::Mutex mu_;
  Lender lender_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
