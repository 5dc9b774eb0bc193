// Writes a queue as msprobe's dump folder, on a thread of its own.
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "client/transport/dictionary.h"
#include "client/transport/sink.h"
#include "msprobe/dump/dump_writer.h"

namespace probe {

// It keeps no chunk beyond the call that names it, so every call must bring all of its own.
class FolderSink final : public Sink {
 public:
  struct Options {
    std::filesystem::path root;
    v1::Hello hello;
    Report report;  // Told of the first failure, and of an earlier job's dump.
    // Sets an earlier job's dump aside without waiting for a first step, which may never come.
    bool claims_at_once = false;
  };

  // `queue` and `dictionary` must outlive the sink.
  FolderSink(Options options, SendQueue& queue, const Dictionary& dictionary);

  void Close() override { thread_ = {}; }
  std::string problem() const override { return problem_.get(); }
  std::string Describe(const SendQueue::Totals& totals) const override;

 private:
  struct Chunk {
    std::string bytes;
    int uses = 0;        // By calls that have yet to come.
    uint64_t flush = 0;  // The number of files written when it came.
  };

  void Run(const std::stop_token& stop);
  absl::Status Take(const SendQueue::Entry& entry);
  absl::Status Write(const SendQueue::Entry& entry, v1::Call& call);
  void Note(const absl::Status& status);

  const Options options_;
  SendQueue& queue_;
  const Dictionary& dictionary_;
  // These belong to the thread.
  DumpWriter writer_;
  absl::flat_hash_map<std::string, Chunk> chunks_;
  uint64_t flushes_ = 0;
  v1::Shortfall shortfall_;

  std::atomic<uint64_t> failed_calls_ = 0;
  SharedText problem_;
  std::jthread thread_;
};

}  // namespace probe
