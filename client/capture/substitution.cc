#include "client/capture/substitution.h"

#include <sys/time.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <set>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include "client/capture/own_work.h"
#include "client/capture/readings.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"
#include "client/transport/probe_local.h"
#include "common/torch/reference_wire.h"

namespace probe::capture {
namespace {

constexpr timeval kPatience{.tv_sec = 600};
constexpr size_t kDigestSize = 16;

struct Entry {
  std::string text;
  uint32_t name = 0;
  std::atomic<uint64_t> overwritten = 0;
  std::atomic<uint64_t> kept = 0;
};

struct Worker {
  std::vector<Entry> entries;
  probe_receiver receiver{};

  // For all that follows. Calls are submitted under it, so each thread is delivered its own.
  std::mutex mutex;
  int socket = -1;  // Negative once the worker has gone.
  std::string_view generator_state;
  std::optional<std::vector<std::string>> answer;
  std::set<std::pair<size_t, std::string>> reported;
};

std::atomic<Worker*> the_worker = nullptr;

// Null under another task, and during a check in the process.
Worker* ActiveWorker() {
  Worker* worker = the_worker;
  return worker != nullptr && Session::Get().settings().task == PROBE_FREE_BENCHMARK ? worker
                                                                                     : nullptr;
}

void Ask(void* context, const probe_delivery* delivery) noexcept {
  Worker& worker = *static_cast<Worker*>(context);
  if (delivery->gap_reason != 0 || worker.socket < 0) return;
  try {
    std::vector<std::string_view> request = {{delivery->call, delivery->call_size},
                                             worker.generator_state};
    for (const probe_chunk& chunk : std::span(delivery->chunks, delivery->chunk_count)) {
      request.insert(request.end(), {{chunk.digest, kDigestSize}, {chunk.data, chunk.size}});
    }
    if (WriteParts(worker.socket, request)) worker.answer = ReadParts(worker.socket);
  } catch (const std::exception&) {
    worker.answer.reset();
  }
  // Whatever came next would be the answer to an earlier request.
  if (!worker.answer) worker.socket = -1;
}

// With the worker's mutex held.
std::optional<std::vector<std::string>> Submit(Worker& worker, Record::Pointer record,
                                               Record::End end) {
  Record::Finish(std::move(record), end);
  Record::SubmitFinished(true);
  probe_local_deliver(Session::Get().client());
  worker.generator_state = {};
  return std::exchange(worker.answer, std::nullopt);
}

void Flatten(const c10::IValue& value, std::vector<c10::IValue>& out) {
  if (!value.isList()) return out.push_back(value);
  for (const c10::IValue& item : value.toListRef()) Flatten(item, out);
}

at::Tensor TensorOf(const std::string& bytes, c10::IntArrayRef shape, c10::ScalarType type) {
  at::Tensor tensor = at::empty(shape, type);
  TORCH_CHECK(tensor.nbytes() == bytes.size(), "the reference does not fit the call's tensors");
  if (!bytes.empty()) std::memcpy(tensor.data_ptr(), bytes.data(), bytes.size());
  return tensor;
}

}  // namespace

void Substitute(const std::vector<std::string>& names, int socket) {
  Session& session = Session::Get();
  auto* const worker = new Worker{.entries = std::vector<Entry>(names.size()), .socket = socket};
  for (size_t i = 0; i < names.size(); ++i) {
    worker->entries[i].text = names[i];
    worker->entries[i].name = session.Intern(names[i]);
  }
  for (const int limit : {SO_RCVTIMEO, SO_SNDTIMEO}) {
    setsockopt(socket, SOL_SOCKET, limit, &kPatience, sizeof(kPatience));
  }
  worker->receiver = {worker, Ask};
  probe_local_attach(session.client(), &worker->receiver);
  the_worker = worker;
}

std::vector<std::pair<uint64_t, uint64_t>> SubstitutionCounts() {
  std::vector<std::pair<uint64_t, uint64_t>> counts;
  if (const Worker* worker = the_worker) {
    for (const Entry& entry : worker->entries) counts.emplace_back(entry.overwritten, entry.kept);
  }
  return counts;
}

std::unique_ptr<Substitution> Substitution::ForOperator(
    const OperatorInfo& info, const Scope& scope, c10::ArrayRef<const c10::IValue> arguments) {
  const Worker* worker = ActiveWorker();
  if (worker == nullptr || !info.has_values || info.communicates) return nullptr;
  const auto entry = std::ranges::find_if(worker->entries, [&](const Entry& entry) {
    return entry.name == info.name || entry.text == info.handle.schema().name() ||
           (entry.name == scope.site.api.name && !scope.in_registered);
  });
  if (entry == worker->entries.end()) return nullptr;

  std::unique_ptr<Substitution> call(new Substitution(entry - worker->entries.begin()));
  for (const c10::IValue& argument : arguments) call->AddArgument(argument);
  if (!info.handle.hasTag(at::Tag::nondeterministic_seeded)) return call;
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  for (const c10::IValue& argument : arguments) {
    if (argument.isGenerator()) generator = argument.toGenerator();
  }
  if (generator.device().is_cpu()) {
    const OwnWork own;
    const std::lock_guard lock(generator.mutex());
    call->generator_state_ = generator.get_state();
    call->generator_ = generator;
  }
  return call;
}

std::unique_ptr<Substitution> Substitution::ForRegisteredApi(uint32_t name) {
  const Worker* worker = ActiveWorker();
  if (worker == nullptr) return nullptr;
  const auto entry = std::ranges::find(worker->entries, name, &Entry::name);
  if (entry == worker->entries.end()) return nullptr;
  return std::unique_ptr<Substitution>(new Substitution(entry - worker->entries.begin()));
}

void Substitution::AddArgument(const c10::IValue& value) {
  ForEachTensor(value, [this](const at::Tensor& tensor) { operands_.push_back(tensor); });
}

void Substitution::Finish(Record::Pointer record, c10::ArrayRef<c10::IValue> results) noexcept {
  Worker& worker = *the_worker;
  Entry& entry = worker.entries[entry_];
  const Unobserved unobserved;
  const std::lock_guard lock(worker.mutex);
  worker.generator_state =
      generator_ ? std::string_view(static_cast<const char*>(generator_state_.const_data_ptr()),
                                    generator_state_.nbytes())
                 : "";
  const auto answer = Submit(worker, std::move(record), Record::End::kReturned);
  // What was read of the tensors is about to be untrue.
  Readings::OfThisThread().End();

  std::string problem;
  try {
    TORCH_CHECK(worker.socket >= 0, "the worker that computes references has gone");
    TORCH_CHECK(answer, "the call could not be recorded");
    TORCH_CHECK(answer->front().empty(), answer->front());
    Apply(*answer, results);
    ++entry.overwritten;
    return;
  } catch (const c10::Error& error) {
    problem = error.what_without_backtrace();
  } catch (const std::exception& error) {
    problem = error.what();
  }
  ++entry.kept;
  constexpr size_t kMostReports = 100;
  if (worker.reported.size() < kMostReports && worker.reported.emplace(entry_, problem).second) {
    const std::string line = "warning: free_benchmark cannot fix " + entry.text + ": " + problem;
    probe_report(Session::Get().client(), line.c_str());
  }
}

void Substitution::Discard(Record::Pointer record) noexcept {
  Worker& worker = *the_worker;
  const Unobserved unobserved;
  const std::lock_guard lock(worker.mutex);
  Submit(worker, std::move(record), Record::End::kRaised);
}

void Substitution::Apply(const std::vector<std::string>& answer,
                         c10::ArrayRef<c10::IValue> results) {
  const OwnWork own;
  std::vector<c10::IValue> returned;
  for (const c10::IValue& result : results) Flatten(result, returned);
  // Nothing is written until all of it is known to fit.
  std::vector<std::pair<at::Tensor, at::Tensor>> patches;
  for (size_t i = 2; i < answer.size(); i += 2) {
    ReferencePlace place;
    TORCH_CHECK(answer[i].size() == sizeof(place), "the worker's answer is damaged");
    std::memcpy(&place, answer[i].data(), sizeof(place));
    const at::Tensor& target =
        place.is_argument != 0 ? operands_.at(place.index) : returned.at(place.index).toTensor();
    TORCH_CHECK(UnreadableKind(target) == nullptr, "its tensors are no plain ones");
    patches.emplace_back(target, TensorOf(answer[i + 1], target.sizes(), target.scalar_type()));
  }
  for (auto& [target, value] : patches) {
    // An expanded tensor has one element for many.
    for (int64_t d = 0; d < target.dim(); ++d) {
      if (target.stride(d) != 0 || target.size(d) < 2) continue;
      target = target.narrow(d, 0, 1);
      value = value.narrow(d, 0, 1);
    }
    target.copy_(value);
  }
  if (generator_ && !answer[1].empty()) {
    const std::lock_guard lock(generator_->mutex());
    generator_->set_state(TensorOf(answer[1], {std::ssize(answer[1])}, at::kByte));
  }
}

}  // namespace probe::capture
