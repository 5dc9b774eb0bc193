// Hands a queue to the server through a folder that both can reach.
#pragma once

#include <atomic>
#include <string>
#include <thread>

#include "client/transport/sink.h"
#include "client/transport/spool.h"

namespace probe {

// An entry counts as acknowledged once it is synced in a file that the server may take.
class SharedFolderSink final : public Sink {
 public:
  // `queue` and `dictionary` must outlive the sink.
  SharedFolderSink(Spool::Options options, Report report, SendQueue& queue,
                   const Dictionary& dictionary);

  void Close() override;
  std::string problem() const override { return problem_.get(); }
  std::string Describe(const SendQueue::Totals& totals) const override;
  double cpu_seconds() const override { return cpu_seconds_; }

 private:
  void Run(const std::stop_token& stop);
  absl::Status WritePart(const std::stop_token& stop);

  const std::string run_;
  const Report report_;
  SendQueue& queue_;
  Spool spool_;
  SharedText problem_;
  std::atomic<double> cpu_seconds_ = 0;
  std::jthread thread_;
};

}  // namespace probe
