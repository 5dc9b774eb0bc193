// Follows the NaNs and infinities of one step of one rank from call to call.
//
// Records do not say which tensor is which, so an input is taken to be the latest result with the
// same statistics, or else a part of the latest that holds such values and has not been used up.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "comparator/analysis/diagnosis/exchange.h"
#include "comparator/analysis/diagnosis/scaler_trace.h"
#include "comparator/analysis/torch_internal_calls.h"
#include "comparator/rules/profile.h"

namespace probe {

// Where some non-finite values began, as far as one rank can tell.
struct NanSource {
  enum class Kind {
    kMask,     // Negative infinities that were put there on purpose.
    kGarbage,  // Memory that nothing has written.
    kFilled,   // A NaN or a positive infinity was put there.
    kOutside,  // No recorded call made them.
    kReceived,
    kGarbageRead,
    kMade,
  };

  Kind kind = Kind::kMask;
  NonFinite values;
  v1::CallPlace place;
  uint32_t exchanges_before = 0;
  int parent = -1;         // Of the infinities that it made these from.
  std::string exchange;    // The key of the one that brought them.
  bool all_parts = false;  // Every rank's part in that was recorded.
  bool survives = false;   // Some tensor that stems from it was never turned into a finite one.
  bool overflow = false;   // It may be the overflow of a scaled loss's gradients, or a part of one.
  // The call of the step before that left them, if they are known from there.
  const NanKeeper* left_by = nullptr;
};

struct NanTrace {
  // In order of time, after one of each of the first two kinds.
  std::vector<NanSource> sources;
  // By the exchange's key: the source of what the rank gave to it.
  absl::flat_hash_map<std::string, int> given;
  uint64_t calls = 0;  // With statistics.
  ScalerTrace scaler;
};

// It holds a few words for each of the latest 100,000 non-finite tensors, and 10,000 sources.
class NanTracer {
 public:
  // The arguments must outlive this object, and `earlier` its trace too. It holds what an overflow
  // left in the step before.
  NanTracer(const Job& job, const SourceAttempt& attempt, CallCursor& cursor,
            const NanLeftovers& earlier);

  // Takes the cursor's calls in order.
  void Add(const v1::Call& call);
  NanTrace Finish() &&;

 private:
  struct Tensor {
    int source = 0;
    NonFinite values;
    bool computed = false;  // It has been through arithmetic since its source.
    bool used = false;      // A call has made something else of it, or of a part of it.
    bool used_whole = false;
  };
  struct Inputs;

  bool Passes(const v1::Call& call);
  void FollowExchange(const v1::Call& call, const Exchange& exchange);
  void FollowCall(const v1::Call& call);
  void Read(const v1::Call& call, uint32_t position, const TensorProfile& profile, Inputs& inputs);
  int SourceOfUnknown(const v1::Call& call, uint32_t position, const TensorProfile& profile);
  bool IsSpoilt(const v1::Tensor& tensor) const;
  void UseUp(const Inputs& inputs, bool passed_on);
  Tensor Derive(const v1::Call& call, const Inputs& inputs, NonFinite values);
  Tensor* Guess(NonFinite values);
  int Weight(const Tensor& tensor) const;
  Tensor& Keep(uint64_t fingerprint, const Tensor& tensor);
  void Retire(const Tensor& tensor);
  int NewSource(NanSource::Kind kind, const v1::Call& call, NonFinite values, int parent = -1);

  const Job& job_;
  const SourceAttempt& attempt_;
  CallCursor& cursor_;
  const NanLeftovers& earlier_;
  ScalerTracer scaler_{attempt_, earlier_};
  bool overflowed_ = false;
  TorchInternalCalls purposes_{cursor_};
  ExchangeReader exchanges_;
  uint32_t exchange_count_ = 0;
  NanTrace trace_;
  std::string registered_api_;  // The latest; it stands for the operators inside it.
  // By fingerprint, and those in order of time.
  absl::node_hash_map<uint64_t, Tensor> tensors_;
  std::deque<uint64_t> order_;
  // Counts by type and size, since an operator's record of fresh memory has no statistics.
  absl::flat_hash_map<uint64_t, int> allocations_;
  // A dump's backward records lack what the forward call saved for them.
  absl::flat_hash_map<std::string, Tensor> saved_;
  // A dump lists a module's gradients where its forward call was.
  std::vector<v1::Call> gradients_;
};

}  // namespace probe
