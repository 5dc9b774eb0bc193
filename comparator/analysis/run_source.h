// One run, as the analyses read it: from a store, through a server, or from a dump folder.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "probe/v1/completeness.pb.h"
#include "probe/v1/record.pb.h"

namespace probe {

// What one process recorded. Of a rank that was restarted there are several.
struct SourceAttempt {
  uint32_t rank = 0;
  uint32_t attempt = 0;
  v1::Environment environment;
  std::vector<uint64_t> steps;  // That have records; rising.
  uint64_t records = 0;         // In those steps; for showing progress.
  std::vector<v1::Gap> gaps;
  bool sampled = false;  // It ran under a budget, and sent only some of its calls.
  bool finished = true;  // If not, calls may be missing that no gap counts.
  // These are as in v1::Attempt.
  bool connected = false;
  uint64_t last_step = 0;
  v1::Shortfall shortfall;
  std::optional<v1::Coverage> coverage;
};

// The records of one step of one attempt, in order of sequence, with the text of their names. It
// must not outlive its source. A tensor whose bytes were captured has a `content`, but in a dump
// folder that is empty, and so says nothing about which bytes they are. Several may be open at
// once. Not thread-safe.
class CallCursor {
 public:
  virtual ~CallCursor() = default;

  // Returns false after the last.
  virtual absl::StatusOr<bool> Next(v1::Call& call) = 0;
  // Of a call that this cursor gave. Innermost frame first; empty if unknown.
  virtual absl::StatusOr<std::vector<v1::Frame>> Stack(const v1::Call& call) = 0;
  // Of one of the tensors of a call that this cursor gave: the bytes that `Tensor.content` stands
  // for. It may correct the tensor's strides. NotFound if its bytes were not captured.
  virtual absl::StatusOr<std::string> Bytes(v1::Call& call, uint32_t tensor) = 0;
};

class RunSource {
 public:
  virtual ~RunSource() = default;

  // The run's name or the folder's path, for messages.
  virtual const std::string& name() const = 0;
  // By rank and attempt. Only those, and only those steps, that the source was opened for.
  virtual const std::vector<SourceAttempt>& attempts() const = 0;
  // What is missing from the ranks, attempts and steps that the source was opened for.
  virtual v1::Completeness completeness() const = 0;
  virtual absl::StatusOr<std::unique_ptr<CallCursor>> Open(const SourceAttempt& attempt,
                                                           uint64_t step) = 0;
};

// The elements of one of a call's tensors, in row-major order and with its lazy bits applied.
absl::StatusOr<std::string> ReadElements(CallCursor& cursor, v1::Call& call, uint32_t tensor);

// Likewise, of the memory that a valid tensor describes.
absl::StatusOr<std::string> ElementsOf(const v1::Tensor& described, std::string memory);

// The innermost frame outside torch and Python's library, else the innermost; null for no stack.
const v1::Frame* OwnFrame(const std::vector<v1::Frame>& stack);

// Whether a filter's list of ranks, steps or attempts lets `number` through.
template <typename Numbers>
bool Chosen(const Numbers& numbers, uint64_t number) {
  return numbers.empty() || std::ranges::find(numbers, number) != numbers.end();
}

}  // namespace probe
