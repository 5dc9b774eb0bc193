// The least that capture could cost: a dispatcher hook that only reads, or only copies into warm
// memory, each tensor of each kernel, and records nothing. benchmarks/floor.py loads it.

#include <cstring>
#include <unordered_map>
#include <vector>

#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include "benchmarks/native/read.h"
#include "common/torch/torch_types.h"

namespace probe {
namespace {

// Copies go round a pool that is larger than the processor's caches, as a queue of snapshots is.
constexpr size_t kPoolBytes = size_t{256} << 20;

enum class Role { kComposite, kNoValues, kKernel };

// One thread trains, so nothing here is guarded.
struct Hook {
  at::CallbackHandle handle = at::INVALID_CALLBACK_HANDLE;
  bool copies = false;
  std::vector<char> pool;
  size_t next = 0;
  std::unordered_map<const char*, Role> roles;  // By the address of the operator's name.
  const at::RecordFunction* kernel = nullptr;
  bool has_values = false;
  uint64_t bytes = 0;
  volatile uint8_t sink = 0;
} hook;

Role RoleOf(const at::RecordFunction& function) {
  const auto [known, is_new] = hook.roles.try_emplace(function.name(), Role::kComposite);
  if (!is_new) return known->second;
  const std::optional<c10::OperatorName> name = function.operator_name();
  const auto handle = name ? c10::Dispatcher::singleton().findOp(*name) : std::nullopt;
  if (!handle || (handle->hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd) &&
                  !handle->hasKernelForDispatchKey(c10::DispatchKey::CPU))) {
    return Role::kComposite;
  }
  const std::string base = name->name.substr(name->name.rfind(':') + 1);
  return known->second =
             IsView(*handle) || HasFact(base, Fact::kAllocates) ? Role::kNoValues : Role::kKernel;
}

void Touch(const c10::IValue& value) {
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) Touch(item);
  }
  if (!value.isTensor()) return;
  const at::Tensor& tensor = value.toTensor();
  if (!tensor.defined() || !tensor.is_cpu() || !tensor.has_storage() || tensor.numel() == 0) return;
  // As many bytes as its elements have, from its first on, and no more than its storage has.
  const size_t size =
      std::min({tensor.nbytes(), kPoolBytes,
                tensor.storage().nbytes() - tensor.storage_offset() * tensor.itemsize()});
  hook.bytes += size;
  if (!hook.copies) {
    hook.sink = JustRead(tensor.const_data_ptr(), size);
    return;
  }
  if (hook.next + size > kPoolBytes) hook.next = 0;
  std::memcpy(hook.pool.data() + hook.next, tensor.const_data_ptr(), size);
  hook.next += size;
}

std::unique_ptr<at::ObserverContext> OnStart(const at::RecordFunction& function) {
  if (at::in_parallel_region() || hook.kernel != nullptr) return nullptr;
  const Role role = RoleOf(function);
  if (role == Role::kComposite) return nullptr;
  hook.kernel = &function;
  hook.has_values = role == Role::kKernel;
  if (hook.has_values) std::ranges::for_each(function.inputs(), Touch);
  return nullptr;
}

void OnEnd(const at::RecordFunction& function, at::ObserverContext*) {
  if (hook.kernel != &function) return;
  if (hook.has_values) std::ranges::for_each(function.outputs(), Touch);
  hook.kernel = nullptr;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] void probe_floor_attach(bool copies) {
  hook.copies = copies;
  if (copies) hook.pool.resize(kPoolBytes);
  hook.handle = at::addGlobalCallback(at::RecordFunctionCallback(OnStart, OnEnd)
                                          .needsInputs(true)
                                          .needsOutputs(true)
                                          .scopes({at::RecordScope::FUNCTION}));
}

// Returns how many bytes it has read or copied since it was attached.
extern "C" [[gnu::visibility("default")]] uint64_t probe_floor_detach() {
  at::removeCallback(hook.handle);
  return std::exchange(hook.bytes, 0);
}

}  // namespace probe
