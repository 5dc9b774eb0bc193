// One attempt's files in a spool or a shared folder.
#pragma once

#include <deque>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "client/transport/dictionary.h"
#include "client/transport/send_queue.h"
#include "common/record/stream_file.h"
#include "common/record/stream_folder.h"

namespace probe {

// It touches the disk only once it is given something. Read may be called from any thread, and the
// rest from one.
class Spool {
 public:
  struct Options {
    std::filesystem::path folder;
    int64_t max_bytes = 0;
    v1::Hello hello;
    // See Encode.
    std::function<void()> on_missing_chunks;
  };

  // `dictionary` must outlive it.
  Spool(Options options, const Dictionary& dictionary);

  const std::filesystem::path& folder() const { return options_.folder; }
  // How much to ask the queue for at a time, and how much makes a part.
  int64_t batch_bytes() const;
  int64_t part_bytes() const;

  // Adds entries to the open part, or opens one. ResourceExhausted at `max_bytes`, or when the disk
  // is nearly full. After an error, the part must be closed or published before the next call.
  absl::Status Append(const SendQueue::Batch& entries);
  // Of the open part; 0 if there is none.
  int64_t open_bytes() const { return writer_ == nullptr ? 0 : writer_->offset(); }
  void ClosePart();
  // Closes the part, syncs it, and hands it to the server. After an error it is gone.
  absl::Status PublishPart();

  // The batch that has the entry after `position`, or else the next that there is. Moves
  // `position` to the end of that batch if it was read, or is lost for good.
  absl::Status Read(uint64_t& position, v1::UploadRequest& batch) const;

  // Removes the parts that have nothing after `position`.
  void RemoveUpTo(uint64_t position);
  // Stops counting the parts that the server has removed.
  void ForgetTaken();

  // Notes how many calls there have been, so that those in no part become a gap.
  absl::Status WriteTally(const SendQueue::Count& count, std::optional<uint64_t> goodbye);
  bool has_tally() const { return tally_ != nullptr; }
  // Hands the tally to the server, as the part at `position`.
  absl::Status PublishTally(uint64_t position);
  void RemoveTally();

 private:
  struct Part {
    struct Frame {
      uint64_t last_position;
      uint64_t offset;
    };
    std::filesystem::path path;
    uint64_t first_position = 0;
    int64_t bytes = 0;
    std::vector<Frame> frames;  // Not empty.
  };

  absl::Status CheckRoom(int64_t bytes) const;
  absl::StatusOr<std::unique_ptr<StreamWriter>> Begin(const std::filesystem::path& path) const;

  const Options options_;
  const Dictionary& dictionary_;
  const StreamNames names_;
  v1::UploadRequest hello_;
  std::unique_ptr<StreamWriter> writer_;  // Of the last part.
  Dictionary::Used defined_;              // In that part.
  std::unique_ptr<StreamWriter> tally_;
  uint64_t tally_offset_ = 0;
  std::optional<uint64_t> tallied_;
  int64_t bytes_ = 0;
  mutable absl::Mutex mu_;  // Never held while the disk is used.
  std::deque<Part> parts_ ABSL_GUARDED_BY(mu_);
};

}  // namespace probe
