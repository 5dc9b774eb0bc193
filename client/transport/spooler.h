// Moves the oldest entries of a queue to disk while memory is short or the server is away.
#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>

#include "client/transport/sink.h"
#include "client/transport/spool.h"

namespace probe {

// It has a thread of its own, and removes what it wrote once that is acknowledged. Thread-safe.
class Spooler {
 public:
  struct Options {
    Spool::Options spool;
    // Whether the server is known not to be taking entries.
    std::function<bool()> away;
    Sink::Report report;
  };

  // `queue` and `dictionary` must outlive it.
  Spooler(Options options, SendQueue& queue, const Dictionary& dictionary);
  ~Spooler() { Stop(); }

  // After the queue's goodbye and its last acknowledgement: leaves all that waits to `probe
  // upload`, as far as there is room, and takes no more.
  void Close();

  const Spool& spool() const { return spool_; }
  // Whether Close left files.
  bool left_files() const { return left_files_; }
  // Why the spool takes no more; empty if it does.
  std::string problem() const { return problem_.get(); }
  double cpu_seconds() const { return cpu_seconds_; }

 private:
  void Stop();
  void Run(const std::stop_token& stop);
  // Moves one batch, if there is one. Returns whether more is waiting and could follow.
  bool Spill();

  const Options options_;
  SendQueue& queue_;
  Spool spool_;
  SharedText problem_;
  bool told_of_spool_ = false;
  bool told_of_problem_ = false;
  std::atomic<bool> left_files_ = false;
  std::atomic<double> cpu_seconds_ = 0;
  std::jthread thread_;
};

}  // namespace probe
