#include "client/capture/session.h"

#include <pthread.h>

#include <memory>

namespace probe::capture {

Session::Session(probe_client* client)
    : client_(client), settings_(*probe_client_settings(client)) {}

void Session::Create(probe_client* client) {
  instance_ = new Session(client);
  pthread_atfork(nullptr, nullptr, [] {
    capturing_ = false;
    ++instance_->turn_;
  });
}

void Session::SetCapturing(bool on) {
  if (on) ++epoch_;
  capturing_ = on;
}

void Session::SetStep(uint64_t step) {
  step_ = step;
  ++turn_;
  for (Page* page : uses_) {
    if (page == nullptr) continue;
    for (std::atomic<uint32_t>& uses : *page) uses.store(0, std::memory_order_relaxed);
  }
}

probe_label Session::NextLabel(uint32_t name) {
  std::atomic<Page*>& slot = uses_[name / kPageSize % uses_.size()];
  Page* page = slot;
  if (page == nullptr) {
    auto made = std::make_unique<Page>();
    if (slot.compare_exchange_strong(page, made.get())) page = made.release();
  }
  return {name, (*page)[name % kPageSize].fetch_add(1, std::memory_order_relaxed)};
}

}  // namespace probe::capture
