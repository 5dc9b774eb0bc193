// Finds what a config asks for and the process never meets: a step that does not come, or an entry
// of a filter that matches no call.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <vector>

#include "client/transport/probe_transport.h"
#include "common/config/client_config.h"
#include "common/record/spans.h"
#include "probe/v1/record.pb.h"

namespace probe {

// The numbers that a config lists; none if it chooses all.
Spans SpansOf(const Selection& selection);
// Keeps the first thousand spans, which is as many as a message to the server has room for.
void CopyFirstSpans(const Spans& spans, google::protobuf::RepeatedPtrField<v1::Span>& out);

// Thread-safe, and it takes no lock.
class ShortfallTracker {
 public:
  // `config` must outlive the tracker.
  explicit ShortfallTracker(const ClientConfig& config);

  // Until this is called, the process is taken to be a rank that the config chooses.
  void SetRank(uint32_t rank, uint32_t world_size);
  // See the functions of these names in probe_transport.h.
  void NoteStep(uint64_t step);
  void NoteMatch(probe_filter filter, size_t entry, bool backward);
  void NoteBackward();

  // A range of steps is missing only if none of it ran, so "0-1000000" may outlast the job. The
  // result is cut to a size that a server takes.
  v1::Shortfall Get() const;
  // The same for the user, as one sentence for each thing that is missing.
  std::vector<std::string> Lines() const;

 private:
  // A bit for each direction in which an entry has matched.
  using Matches = std::vector<std::atomic<uint8_t>>;

  std::vector<std::string> UnmatchedEntries() const;

  const ClientConfig& config_;
  std::vector<std::atomic<bool>> ranges_run_;  // One for each range of the config's `step`.
  std::array<Matches, 3> matches_;             // By probe_filter.
  std::atomic<bool> any_step_ = false;         // Of those that the config chooses.
  std::atomic<bool> any_backward_ = false;
  std::atomic<bool> rank_chosen_ = true;
  std::atomic<bool> any_rank_chosen_ = true;
};

}  // namespace probe
