// Verdicts that need no second trip to a worker. A call with no tensor bytes, such as a view or any
// call of a statistics run, is judged on its description alone, and training repeats those at every
// step.
#pragma once

#include <memory>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "common/base/digest.h"
#include "server/store/keys.h"

namespace probe {

// All that the verdict of such a call depends on, apart from the server's settings.
using Signature = std::pair<AttemptKey, Digest>;

bool HasTensorBytes(const v1::Call& call);

// Of a call with no tensor bytes, resolved or not. It strips `call` of all else.
Signature StripToSignature(const AttemptKey& key, v1::Call& call);

// Thread-safe and bounded.
class KnownVerdicts {
 public:
  // Null if no such call has been judged.
  std::shared_ptr<const v1::Verdict> Find(const Signature& signature) const;
  // Keeps only what is sure to repeat: sound views, and skips that no accident caused.
  void Learn(const Signature& signature, const v1::Verdict& verdict);
  void Clear();

 private:
  mutable absl::Mutex mu_;
  absl::flat_hash_map<Signature, std::shared_ptr<const v1::Verdict>> verdicts_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
