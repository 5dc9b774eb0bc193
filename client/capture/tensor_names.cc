#include "client/capture/tensor_names.h"

#include <atomic>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <c10/util/hash.h>
#include <torch/csrc/autograd/variable.h>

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

// The weak pointers keep an address from being used again while it is a key.
struct NameTable {
  struct NamedMemory {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    TensorName name;
  };
  struct NamedParameter {
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> tensor;
    uint32_t name;
  };

  std::mutex mutex;
  std::unordered_map<Memory, NamedMemory, c10::hash<Memory>> by_memory;   // Guarded by mutex.
  std::unordered_map<const c10::TensorImpl*, NamedParameter> parameters;  // Guarded by mutex.
  uint64_t turn = 0;  // Guarded by mutex, as is the count of NameGradients' passes in it.
  int passes = 0;
  std::atomic<bool> any = false;  // Spares a job with no names the lock.
};

NameTable& TheNameTable() {
  static auto* const table = new NameTable;
  return *table;
}

}  // namespace

void NameTensor(const at::Tensor& tensor, TensorName name) {
  if (!tensor.defined()) return;
  const at::Tensor plain =
      tensor.key_set().has(c10::DispatchKey::Python) ? Unwrapped(tensor) : tensor;
  if (UnreadableKind(plain) != nullptr || plain.numel() == 0) return;
  NameTable& table = TheNameTable();
  const std::lock_guard lock(table.mutex);
  table.by_memory.try_emplace(MemoryOf(plain), plain.storage().getWeakStorageImpl(), name);
  table.any = true;
}

void NameParameter(const at::Tensor& parameter, uint32_t name) {
  NameTensor(parameter, {name});
  NameTable& table = TheNameTable();
  const std::lock_guard lock(table.mutex);
  table.parameters.try_emplace(
      parameter.unsafeGetTensorImpl(),
      decltype(NameTable::NamedParameter::tensor)(parameter.getIntrusivePtr()), name);
}

uint32_t NameOfParameter(const at::Tensor& parameter) {
  NameTable& table = TheNameTable();
  const std::lock_guard lock(table.mutex);
  const auto found = table.parameters.find(parameter.unsafeGetTensorImpl());
  return found == table.parameters.end() ? 0 : found->second.name;
}

void NameGradients() {
  NameTable& table = TheNameTable();
  std::vector<std::pair<at::Tensor, uint32_t>> parameters;
  {
    const std::lock_guard lock(table.mutex);
    if (const uint64_t turn = Session::Get().turn(); std::exchange(table.turn, turn) != turn)
      table.passes = 0;
    if (++table.passes > kMostPassesInStep) return;
    // A flat buffer may have been laid out anew, as DDP's buckets are after the first step.
    std::erase_if(table.by_memory, [](const auto& entry) {
      return entry.second.name.part != 0 || entry.second.storage.expired();
    });
    std::erase_if(table.parameters,
                  [](const auto& entry) { return entry.second.tensor.expired(); });
    for (const auto& [_, parameter] : table.parameters) {
      if (auto alive = parameter.tensor.lock())
        parameters.emplace_back(std::move(alive), parameter.name);
    }
  }
  const uint32_t part = Session::Get().Intern("grad");
  for (const auto& [parameter, name] : parameters) {
    NameTensor(parameter, {name});  // It may have been given other memory.
    if (const auto* meta = torch::autograd::impl::get_autograd_meta(parameter))
      NameTensor(meta->grad_, {name, part});
  }
}

TensorName FindTensorName(const at::Tensor& tensor) {
  NameTable& table = TheNameTable();
  if (!table.any) return {};
  const std::lock_guard lock(table.mutex);
  const auto found = table.by_memory.find(MemoryOf(tensor));
  return found == table.by_memory.end() ? TensorName() : found->second.name;
}

void ForgetTensorNames() {
  NameTable& table = TheNameTable();
  const std::lock_guard lock(table.mutex);
  table.by_memory.clear();
  table.parameters.clear();
  table.any = false;
}

}  // namespace probe::capture
