#include "client/capture/session.h"

#include <pthread.h>

#include <algorithm>

namespace probe::capture {

Session::Session(probe_client* client)
    : client_(client), wants_bytes_(probe_client_wants_bytes(client) != 0) {}

void Session::Create(probe_client* client) {
  instance_ = new Session(client);
  pthread_atfork(nullptr, nullptr, [] { capturing_ = false; });
}

void Session::SetCapturing(bool on) {
  if (on) ++epoch_;
  capturing_ = on;
}

void Session::SetStep(uint64_t step) {
  const std::lock_guard lock(mutex_);
  step_ = step;
  std::fill(uses_.begin(), uses_.end(), 0);
}

probe_label Session::NextLabel(uint32_t name) {
  const std::lock_guard lock(mutex_);
  if (name >= uses_.size()) uses_.resize(2 * size_t{name} + 1);
  return {name, uses_[name]++};
}

}  // namespace probe::capture
