// The names and stack frames that one attempt's calls refer to by id.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "client/transport/probe_transport.h"
#include "probe/v1/ingest.pb.h"

namespace probe {

// Thread-safe. Keeps every definition, so that each new connection can be sent them all.
class Dictionary {
 public:
  // How much of the dictionary a connection has been sent.
  struct Cursor {
    size_t names = 0;
    size_t frames = 0;
  };

  // Which definitions a file has, by id.
  struct Used {
    absl::flat_hash_set<uint32_t> names;
    absl::flat_hash_set<uint32_t> frames;
  };

  // Long text is cut short, and invalid UTF-8 mended.
  uint32_t Intern(std::string_view text);
  uint32_t AddFrame(const probe_frame& frame);

  // Empty for an id that was not given out. It stays valid as long as the dictionary does.
  const std::string& Text(uint32_t id) const;
  // The stack that ends at `frame`, innermost first, with the text of its names.
  std::vector<v1::Frame> Stack(uint32_t frame) const;

  // Adds what follows `cursor` to `out` and advances it. Returns false if it stopped early, to keep
  // the message small.
  bool Export(Cursor& cursor, v1::Dictionary& out) const;
  // Gives `batch` those definitions that its calls need and `used` lacks.
  void DefineUsed(Used& used, v1::Batch& batch) const;

 private:
  void Describe(uint32_t frame, v1::Frame& out) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mu_);
  mutable absl::Mutex mu_;
  std::deque<std::string> names_ ABSL_GUARDED_BY(mu_);
  absl::flat_hash_map<std::string_view, uint32_t> ids_ ABSL_GUARDED_BY(mu_);
  std::vector<probe_frame> frames_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
