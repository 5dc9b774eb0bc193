#include "client/capture/session.h"

#include <pthread.h>

#include <memory>

#include "client/transport/probe_local.h"

namespace probe::capture {

namespace {

// Sets a local session's turns and epochs apart from any of the job's.
constexpr uint64_t kFirstLocalTurn = uint64_t{1} << 62;

Session* job_session = nullptr;

}  // namespace

Session::Session(probe_client* client, bool local)
    : local_(local), client_(client), settings_(*probe_client_settings(client)) {
  step_ = settings_.first_step;
  if (local) turn_ = epoch_ = kFirstLocalTurn;
  if (instance_ != nullptr) return;
  instance_ = this;
  pthread_atfork(nullptr, nullptr, [] {
    capturing_ = false;
    ++Get().turn_;
  });
}

void Session::Create(probe_client* client) {
  auto* const session = new Session(client, /*local=*/false);
  if (job_session != nullptr) {  // What capture has kept from that one must be out of date.
    session->epoch_ = job_session->epoch();
    session->turn_ = job_session->turn() + 1;
    session->sequence_ = job_session->last_sequence();
  }
  instance_ = job_session = session;
}

void Session::UseLocal(bool local) {
  static Session* const own = [] {
    probe_client* client = probe_local_create();
    if (client == nullptr) throw std::bad_alloc();
    return new Session(client, /*local=*/true);
  }();
  instance_ = local || job_session == nullptr ? own : job_session;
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
