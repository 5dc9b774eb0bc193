// The host memory through which every copy from an accelerator passes.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/Stream.h>

namespace probe::capture {

// A ring of pinned memory that has a fixed size, and is allocated at the first copy. Copies are
// read in the order in which they were started, by whichever thread asks, and their room is then
// used again. Thread-safe. There is one for the process, and it is never destroyed. Its methods
// throw what the device does.
class PinnedRing {
 public:
  // A power of two, because torch rounds pinned allocations up to one.
  static constexpr int64_t kBytes = int64_t{128} << 20;

  // Takes a copy that has arrived, which is valid only during the call. It runs under the ring's
  // lock, so it must neither use the ring nor need the GIL.
  using Reader = std::function<void(const at::Tensor& host)>;
  // Names a copy. Later copies have higher tickets, and none has 0.
  using Ticket = uint64_t;

  static PinnedRing& Get();

  // Starts to copy `piece` on `stream`, which is its device's current one. The piece is contiguous,
  // not empty, and at most half as large as the ring. Returns nothing if there is no room yet.
  std::optional<Ticket> TryCopy(const at::Tensor& piece, c10::Stream stream, const Reader& reader);

  // Records an event after the copies so far, so that their arrival can be seen.
  void Mark();

  // Reads the copies up to `ticket`. Returns false if they have not all arrived and `wait` is
  // false, or if a graph is being recorded, during which a device must not be asked.
  bool ReadThrough(Ticket ticket, bool wait);
  // Frees some room by waiting for the oldest copies. Returns false if a graph is being recorded.
  bool ReadOldest();

 private:
  struct Copy {
    at::Tensor host;
    Reader reader;
  };
  // Copies on one stream that share an event. Only the newest batch can lack its event.
  struct Batch {
    Ticket ticket;
    c10::Stream stream;
    int64_t begin;  // In the count of `end_`.
    std::vector<Copy> copies;
    std::optional<c10::Event> event;
  };

  // These need mutex_.
  void MarkNewest();
  bool ReadFront(bool wait);

  std::mutex mutex_;  // Guards all that follows.
  c10::Storage memory_;
  std::deque<Batch> batches_;
  Ticket last_ticket_ = 0;
  // Where the newest copy ends. It counts on past kBytes as the ring goes round.
  int64_t end_ = 0;
};

}  // namespace probe::capture
