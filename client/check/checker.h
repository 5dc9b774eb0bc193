// Judges the calls that capture delivers, inside the training process.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "client/check/dispatch_files.h"
#include "client/check/tally.h"
#include "client/transport/probe_local.h"
#include "comparator/judge/judge.h"

namespace probe::check {

// Thread-safe. It holds no lock while a kernel runs, since one may need the GIL.
class Checker {
 public:
  // Whose tensors are saved.
  enum class Dump { kNone, kAll, kListed, kFailed };

  struct Options {
    Dump dump = Dump::kNone;
    std::vector<std::string> listed;  // Patterns of OperatorMatches.
    bool debug = false;               // Says on standard error what each call took.
    v1::Policy policy;
    Extensions extensions;
  };

  // With no `files`, nothing is written.
  Checker(Options options, std::unique_ptr<DispatchFiles> files);

  // For capture; valid as long as this is.
  const probe_receiver& receiver() const { return receiver_; }
  DispatchFiles* files() const { return files_.get(); }
  Tally tally() const;

 private:
  void Take(const probe_delivery& delivery) noexcept;
  void Check(const probe_delivery& delivery);
  std::string NextRow(const v1::Call& call);
  bool Saves(const v1::Call& call, const v1::Verdict& verdict) const;

  const Options options_;
  const std::unique_ptr<DispatchFiles> files_;
  const probe_receiver receiver_;
  mutable absl::Mutex mu_;
  absl::flat_hash_map<std::string, uint64_t> uses_ ABSL_GUARDED_BY(mu_);
  Tally tally_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe::check
