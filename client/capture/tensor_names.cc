#include "client/capture/tensor_names.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <c10/util/hash.h>
#include <torch/csrc/autograd/variable.h>

#include "client/capture/flat_values.h"
#include "client/capture/host.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"

namespace probe::capture {
namespace {

// A job with an optimizer for each parameter would otherwise take quadratic time.
constexpr int kMostPassesInStep = 16;

// A storage, and the offset and the size of a tensor within it.
using Memory = std::tuple<const c10::StorageImpl*, int64_t, int64_t>;

Memory MemoryOf(const at::Tensor& tensor) {
  return {tensor.storage().unsafeGetStorageImpl(), tensor.storage_offset(), tensor.numel()};
}

// Tells a tensor from another arrangement of its memory. c10::get_hash would often give a small
// matrix and its transpose the same number.
size_t ArrangementOf(const at::Tensor& tensor) {
  uint64_t hash = Mix(0, tensor.dim());
  for (int64_t d = 0; d < tensor.dim(); ++d) {
    const int64_t size = tensor.sizes()[d];
    hash = Mix(Mix(hash, size), size > 1 ? tensor.strides()[d] : 0);
  }
  return hash;
}

// The weak pointers keep an address from being used again while it is a key.
struct NameTable {
  struct NamedMemory {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    TensorName name;
    size_t arrangement;
    uint64_t seen_turn = 0;
  };
  struct NamedTensor {
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    TensorName name;
    size_t number;  // In the order of naming.
  };
  using NamedTensors = std::unordered_map<const c10::TensorImpl*, NamedTensor>;

  std::mutex mutex;
  std::unordered_map<Memory, NamedMemory, c10::hash<Memory>> by_memory;  // Guarded by mutex.
  NamedTensors parameters, buffers;                                      // Guarded by mutex.
  size_t named = 0;                                                      // Guarded by mutex.
  uint64_t turn = 0;  // Guarded by mutex, as is the count of NameGradients' passes in it.
  int passes = 0;
  std::atomic<bool> any = false;  // Spares a job with no names the lock.
};

NameTable& TheNameTable() {
  static auto* const table = new NameTable;
  return *table;
}

void NameMemory(const at::Tensor& tensor, TensorName name) {
  if (!tensor.defined()) return;
  const at::Tensor plain = Unwrapped(tensor);
  if (UnreadableKind(plain) != nullptr || plain.numel() == 0) return;
  if (!plain.is_same(tensor)) name.sharding = ShardingOfDTensor(tensor).value_or(name.sharding);
  NameTable& table = TheNameTable();
  const std::lock_guard lock(table.mutex);
  table.by_memory.try_emplace(MemoryOf(plain), plain.storage().getWeakStorageImpl(), name,
                              ArrangementOf(plain));
  table.any = true;
}

void NameAndRemember(const at::Tensor& tensor, TensorName name, NameTable::NamedTensors& among) {
  NameMemory(tensor, name);
  NameTable& table = TheNameTable();
  const std::lock_guard lock(table.mutex);
  among.try_emplace(tensor.unsafeGetTensorImpl(),
                    decltype(NameTable::NamedTensor::tensor)(tensor.getIntrusivePtr()), name,
                    table.named++);
}

// In the order of naming. It forgets those that are gone.
std::vector<std::pair<at::Tensor, TensorName>> Living(NameTable::NamedTensors& among) {
  const std::lock_guard lock(TheNameTable().mutex);
  std::erase_if(among, [](const auto& entry) { return entry.second.tensor.expired(); });
  std::vector<const NameTable::NamedTensor*> ordered;
  for (const auto& [_, named] : among) ordered.push_back(&named);
  std::ranges::sort(ordered, {}, &NameTable::NamedTensor::number);
  std::vector<std::pair<at::Tensor, TensorName>> living;
  for (const NameTable::NamedTensor* named : ordered) {
    if (auto alive = named->tensor.lock()) living.emplace_back(std::move(alive), named->name);
  }
  return living;
}

at::Tensor GradientOf(const at::Tensor& parameter) {
  const auto* meta = torch::autograd::impl::get_autograd_meta(parameter);
  return meta == nullptr ? at::Tensor() : meta->grad_;
}

}  // namespace

void NameParameter(const at::Tensor& parameter, uint32_t name, uint32_t sharding) {
  NameAndRemember(parameter, {.name = name, .sharding = sharding}, TheNameTable().parameters);
}

void DeclareSharding(const at::Tensor& parameter, uint32_t name, uint32_t sharding) {
  NameParameter(parameter, name, sharding);
  NameTable& table = TheNameTable();
  const std::lock_guard lock(table.mutex);
  table.parameters.at(parameter.unsafeGetTensorImpl()).name.sharding = sharding;
  if (UnreadableKind(parameter) != nullptr) return;
  const auto found = table.by_memory.find(MemoryOf(parameter));
  if (found != table.by_memory.end()) found->second.name.sharding = sharding;
}

void NameBuffer(const at::Tensor& buffer, uint32_t name) {
  NameAndRemember(buffer, {name}, TheNameTable().buffers);
}

void NamePart(const at::Tensor& parameter, uint32_t part, const at::Tensor& tensor) {
  NameTable& table = TheNameTable();
  std::unique_lock lock(table.mutex);
  const auto found = table.parameters.find(parameter.unsafeGetTensorImpl());
  if (found == table.parameters.end() || !tensor.defined()) return;
  TensorName name = found->second.name;
  lock.unlock();
  name.part = part;
  // State of another shape, such as a count of steps, is not cut as the parameter is.
  if (name.sharding != 0 && !(HasPlainShape(tensor) && tensor.sizes() == parameter.sizes())) {
    name.sharding = 0;
  }
  NameMemory(tensor, name);
}

void NameGradients() {
  NameTable& table = TheNameTable();
  {
    const std::lock_guard lock(table.mutex);
    if (const uint64_t turn = Session::Get().turn(); std::exchange(table.turn, turn) != turn)
      table.passes = 0;
    if (++table.passes > kMostPassesInStep) return;
    // A flat buffer may have been laid out anew, as DDP's buckets are after the first step.
    std::erase_if(table.by_memory, [](const auto& entry) {
      return entry.second.name.part != 0 || entry.second.storage.expired();
    });
  }
  const uint32_t part = Session::Get().Intern("grad");
  for (const auto& [parameter, name] : Living(table.parameters)) {
    NameMemory(parameter, name);  // It may have been given other memory.
    NamePart(parameter, part, GradientOf(parameter));
  }
}

TensorName FindTensorName(const at::Tensor& tensor) {
  NameTable& table = TheNameTable();
  if (!table.any) return {};
  const std::lock_guard lock(table.mutex);
  const auto found = table.by_memory.find(MemoryOf(tensor));
  if (found == table.by_memory.end()) return {};
  NameTable::NamedMemory& named = found->second;
  if (named.arrangement != ArrangementOf(tensor)) {
    return {.name = named.name.name, .part = named.name.part, .rearranged = true};
  }
  named.seen_turn = Session::Get().turn();
  return named.name;
}

std::vector<at::Tensor> UnseenBuffers() {
  NameTable& table = TheNameTable();
  std::vector<at::Tensor> unseen;
  for (const auto& [buffer, _] : Living(table.buffers)) {
    const at::Tensor plain = Unwrapped(buffer);
    if (UnreadableKind(plain) != nullptr) continue;
    const std::lock_guard lock(table.mutex);
    const auto found = table.by_memory.find(MemoryOf(plain));
    if (found != table.by_memory.end() && found->second.seen_turn != Session::Get().turn()) {
      unseen.push_back(buffer);
    }
  }
  return unseen;
}

std::vector<at::Tensor> PresentGradients() {
  NameGradients();
  std::vector<at::Tensor> gradients;
  for (const auto& [parameter, _] : Living(TheNameTable().parameters)) {
    if (at::Tensor gradient = GradientOf(parameter); gradient.defined()) {
      gradients.push_back(std::move(gradient));
    }
  }
  return gradients;
}

void ForgetTensorNames() {
  NameTable& table = TheNameTable();
  const std::lock_guard lock(table.mutex);
  table.by_memory.clear();
  table.parameters.clear();
  table.buffers.clear();
  table.any = false;
}

}  // namespace probe::capture
