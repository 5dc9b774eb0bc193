// probe's client for a trainer that is written in C++ with libtorch. It is installed as
// <probe/client.h>; link the CMake target probe::client.
//
// It captures the operators of every thread, forward and backward. API names, module names and
// source lines come from Python, so its calls have none. Operators that run within
// RECORD_USER_SCOPE("Optimizer.step") are counted as the optimizer's.
#pragma once

#include <cstdint>
#include <string>

namespace probe {

// A process can make one, once. Call it from one thread at a time, and not in a forked child.
//
// While it lives, a SIGTERM is held back until the captured calls are sent or spooled, and Start,
// Stop and Step wait for that. A handler that the job installs later is noticed at the next Start
// or Step. See docs/delivery.md.
class Debugger {
 public:
  struct Options {
    // The same file as for Python: see docs/configuration.md. It must name a server or an nfs_path.
    std::string config_path;
    // Used if the config has no `run`. Give every rank of a job the same.
    std::string run;
    uint32_t rank = 0;
    uint32_t world_size = 1;
    // Where this rank trains, such as "cuda:3". It only describes the rank in reports.
    std::string device = "cpu";
  };

  // Does not wait for the server. Throws std::invalid_argument, which names the cause, if the
  // options, the config or a certificate is unusable.
  explicit Debugger(const Options& options);
  Debugger(const Debugger&) = delete;
  Debugger& operator=(const Debugger&) = delete;
  // Stops, and waits as Flush does. Do not leave it to the destruction of static objects.
  ~Debugger();

  // Capture is on between these two, in the steps and ranks that the config selects.
  void Start();
  void Stop();
  // Ends the step. The first is step 0, or the config's first_step.
  void Step();

  // Waits until all that was captured is stored. False if the server has been silent for the
  // config's exit_wait_seconds, or if a SIGINT comes.
  bool Flush();

 private:
  bool selected_ = false;
};

}  // namespace probe
