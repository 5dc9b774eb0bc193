// What empties the queue: a stream to a server, or a dump folder.
#pragma once

#include <string>

#include "client/transport/send_queue.h"
#include "probe/v1/ingest.pb.h"

namespace probe {

// It works on threads of its own, which its destructor stops without waiting for the queue.
// Thread-safe.
class Sink {
 public:
  virtual ~Sink() = default;

  // Why it is not taking entries now, or has lost some; empty if all is well.
  virtual std::string problem() const = 0;
  // Says where what was acknowledged has gone, and how much never will.
  virtual std::string Describe(const SendQueue::Totals& totals) const = 0;
  // The processor time that it has used, if that is to be charged to a budget.
  virtual double cpu_seconds() const { return 0; }
};

// `out` shares a chunk's bytes. A call that is not valid becomes a gap.
void Encode(const SendQueue::Entry& entry, v1::Entry& out);

}  // namespace probe
