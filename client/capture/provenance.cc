#include "client/capture/provenance.h"

#include <array>
#include <mutex>

#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>

#include "client/capture/flat_values.h"
#include "client/capture/session.h"

namespace probe::capture {
namespace {

// A result is forgotten once this many have followed it.
constexpr size_t kRememberedResults = 1 << 15;
constexpr size_t kLeastSweep = 1024;

struct Memory {
  // Keeps the storage's address from being used again, and not its bytes.
  c10::weak_intrusive_ptr<c10::StorageImpl> storage{c10::intrusive_ptr<c10::StorageImpl>()};
  uint64_t stamp = 0;  // 0: what it holds is not known.
  uint64_t region = 0;
  bool weight = false;
  bool temporary = false;  // This step made it, so it is no weight, though it may get a gradient.
};

struct Result {
  uint64_t stamp = 0;
  uint64_t fingerprint = 0;
  uint64_t sequence = 0;
  probe_label op{};
  bool has_bytes = false;
  bool zeros = false;
};

struct State {
  // Starts afresh if calls may have gone unseen.
  void Refresh() {
    const Session& session = Session::Get();
    const std::pair now(session.turn(), session.epoch());
    if (std::exchange(stretch, now) != now) memories.clear();
  }

  Memory* Find(const at::Tensor& tensor) {
    const auto found = memories.find(tensor.storage().unsafeGetStorageImpl());
    return found == memories.end() ? nullptr : &found->second;
  }

  Memory& Add(const at::Tensor& tensor) {
    if (Memory* known = Find(tensor)) return *known;
    if (memories.size() >= next_sweep) {
      for (auto at = memories.begin(); at != memories.end();) {
        at = at->second.storage.expired() ? decltype(at)(memories.erase(at)) : std::next(at);
      }
      next_sweep = std::max(kLeastSweep, 2 * memories.size());
    }
    Memory& added = memories[tensor.storage().unsafeGetStorageImpl()];
    added.storage = tensor.storage().getWeakStorageImpl();
    return added;
  }

  std::mutex mutex;
  // All guarded by mutex.
  ska::flat_hash_map<const c10::StorageImpl*, Memory> memories;
  size_t next_sweep = kLeastSweep;
  std::pair<uint64_t, uint64_t> stretch;
  uint64_t last_stamp = 0;
  uint64_t last_void_stamp = 0;
  uint64_t turn_given_up = 0;
  std::array<Result, kRememberedResults> results;
};

State& TheState() {
  static auto* const state = new State;
  return *state;
}

// The same for dense tensors that cover the same elements, in any shape. 0 for any other.
uint64_t RegionOf(const at::Tensor& tensor) {
  // Bytes are the scratch space of kernels that write to it and do not say so.
  if (!tensor.is_non_overlapping_and_dense() || tensor.scalar_type() == at::kByte) return 0;
  return Mix(Mix(Mix(0, tensor.storage_offset()), tensor.numel()),
             static_cast<uint64_t>(tensor.scalar_type()));
}

uint64_t Fingerprint(const probe_call& call, const probe_tensor& tensor, bool on_device) {
  if (HasBytes(tensor)) return HashOfBytes(call, tensor);
  probe_statistics exact = tensor.statistics;
  // One reading may be reduced on the device and the next on the host, which adds in another order.
  if (on_device) exact.sum = exact.sum_of_squares = 0, exact.min += 0.0, exact.max += 0.0;
  return HashOf(exact);
}

bool IsRead(const probe_call& call, uint32_t position) {
  bool read = false;
  ForEachValueRead(call, ValueRoleOf(call, /*named_by_user=*/false),
                   [&](const probe_value& value, size_t) {
                     read = read || (value.kind == PROBE_TENSOR && value.integer == position);
                   });
  return read;
}

}  // namespace

void Provenance::Reset() {
  consumed_.clear();
  produced_.clear();
}

bool Provenance::Consume(const at::Tensor& tensor, uint32_t position) {
  const bool leaf = tensor.requires_grad() && tensor.is_leaf() && !tensor.is_view();
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  state.Refresh();
  Memory* memory = leaf ? &state.Add(tensor) : state.Find(tensor);
  if (memory == nullptr) return false;
  memory->weight = memory->weight || (leaf && !memory->temporary);
  if (memory->stamp > state.last_void_stamp && memory->region == RegionOf(tensor)) {
    // torch marks so the memory that it has lent to NumPy, or borrowed from anyone.
    consumed_.push_back({position, memory->stamp, !tensor.is_cpu(), !tensor.storage().resizable()});
  }
  return memory->weight;
}

void Provenance::Produce(const at::Tensor& tensor, uint32_t position) {
  const uint64_t region = RegionOf(tensor);
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  if (region == 0 || state.turn_given_up == Session::Get().turn()) return;
  state.Refresh();
  Memory& memory = state.Add(tensor);
  memory.stamp = ++state.last_stamp;
  memory.region = region;
  memory.temporary = !memory.weight;
  produced_.push_back({position, memory.stamp, !tensor.is_cpu()});
}

void Provenance::Settle(probe_call& call) {
  if (consumed_.empty() && produced_.empty()) return;
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  for (const Link& link : consumed_) {
    const probe_tensor& tensor = call.tensors[link.position];
    Result& made = state.results[link.stamp % kRememberedResults];
    if ((tensor.flags & PROBE_TENSOR_HAS_STATISTICS) == 0 || made.stamp != link.stamp ||
        made.has_bytes != HasBytes(tensor) ||
        made.fingerprint == Fingerprint(call, tensor, link.on_device) ||
        !IsRead(call, link.position)) {
      continue;
    }
    made.stamp = 0;  // One change is one finding.
    call.alteration = {made.sequence, made.op, link.position, link.shared, made.zeros};
    break;
  }
  for (const Link& link : produced_) {
    const probe_tensor& tensor = call.tensors[link.position];
    if ((tensor.flags & PROBE_TENSOR_HAS_STATISTICS) == 0) continue;
    state.results[link.stamp % kRememberedResults] = {
        link.stamp,       Fingerprint(call, tensor, link.on_device),
        call.sequence,    call.op,
        HasBytes(tensor), tensor.statistics.min == 0 && tensor.statistics.max == 0};
  }
}

void Provenance::NoteWrite(const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  // A sparse tensor's values lie in a storage that it does not show.
  if (!tensor.has_storage()) return NoteUnseenWrites();
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  if (Memory* memory = state.Find(tensor)) memory->stamp = 0;
}

void Provenance::NoteUnseenWrites() {
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  state.last_void_stamp = state.last_stamp;
}

void Provenance::GiveUpStep() {
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  state.last_void_stamp = state.last_stamp;
  state.turn_given_up = Session::Get().turn();
}

}  // namespace probe::capture
