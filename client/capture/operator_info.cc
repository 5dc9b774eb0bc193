#include "client/capture/operator_info.h"

#include <atomic>
#include <memory>

#include <c10/core/impl/LocalDispatchKeySet.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/flat_hash_map.h>

#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"
#include "common/operators/operator_facts.h"
#include "common/torch/torch_types.h"

namespace probe::capture {
namespace {

using c10::DispatchKey;
using c10::DispatchKeySet;

// Keys whose handlers unwrap their tensors and call the dispatcher again.
constexpr DispatchKeySet kTransformKeys({DispatchKey::FuncTorchBatched,
                                         DispatchKey::FuncTorchGradWrapper, DispatchKey::Batched});
constexpr DispatchKeySet kWrapperKeys = kTransformKeys | DispatchKeySet(DispatchKey::Functionalize);
constexpr DispatchKeySet kBackendKeys =
    DispatchKeySet(DispatchKeySet::FULL_AFTER, DispatchKey::BackendSelect);

// Rises when an operator is removed, since another may then get its address.
std::atomic<uint64_t> registry_generation = 0;

class RegistryWatcher : public c10::OpRegistrationListener {
  void onOperatorRegistered(const c10::OperatorHandle&) override {}
  void onOperatorDeregistered(const c10::OperatorHandle&) override { ++registry_generation; }
};

Parameter::Kind KindOf(const c10::Argument& argument) {
  c10::TypePtr type = argument.real_type();
  if (const auto* optional = type->castRaw<c10::OptionalType>()) type = optional->getElementType();
  switch (type->kind()) {
    case c10::TypeKind::ScalarTypeType:
      return Parameter::Kind::kDType;
    case c10::TypeKind::LayoutType:
      return Parameter::Kind::kLayout;
    case c10::TypeKind::MemoryFormatType:
      return Parameter::Kind::kMemoryFormat;
    default:
      return Parameter::Kind::kPlain;
  }
}

// c10d's schemas declare no write.
bool Receives(std::string_view base, std::string_view argument) {
  return argument.starts_with("output") ? argument != "output_split_sizes"
                                        : argument == "tensors" && base != "send";
}

bool GivesTensors(const OperatorInfo& info) {
  return std::ranges::any_of(info.parameters, &Parameter::written) ||
         std::ranges::any_of(info.handle.schema().returns(), [](const c10::Argument& result) {
           return result.type()->kind() == c10::TypeKind::TensorType ||
                  result.type()->isSubtypeOf(*c10::ListType::ofTensors());
         });
}

std::unique_ptr<OperatorInfo> Describe(const c10::OperatorHandle& handle) {
  Session& session = Session::Get();
  const c10::FunctionSchema& schema = handle.schema();
  const std::string_view qualified = schema.name();
  const std::string_view space = qualified.substr(0, qualified.find("::"));
  const std::string_view base = qualified.substr(qualified.rfind(':') + 1);
  const bool aten = space == "aten";

  auto info = std::make_unique<OperatorInfo>(OperatorInfo{handle});
  info->name = session.Intern(c10::toString(schema.operator_name()));
  info->counter = session.Intern(base);
  info->communicates = space == "c10d";
  info->autocasts_inside = aten && HasFact(base, Fact::kAutocastsInside);
  info->random = handle.hasTag(at::Tag::nondeterministic_seeded);
  info->forwards = space.find("c10d_functional") != space.npos || space == "_dtensor";
  info->has_values = info->communicates || !(Communicates(space) || IsView(handle) ||
                                             (aten && HasFact(base, Fact::kAllocates)));
  for (const c10::Argument& argument : schema.arguments()) {
    const bool written = (argument.alias_info() != nullptr && argument.alias_info()->isWrite()) ||
                         ((aten || space == "fsdp") && HidesWrite(base, argument.name())) ||
                         (info->communicates && Receives(base, argument.name()));
    if (argument.name() == "non_blocking")
      info->non_blocking = static_cast<int>(info->parameters.size());
    info->parameters.push_back({session.Intern(argument.name()), KindOf(argument), written});
  }
  // A view of a DTensor has a sharding rule, and may move values between ranks. The two that are
  // left out change nothing, and as_strided speaks of memory that no rank has.
  const bool rearranges = IsView(handle) && base != "detach" && base != "detach_" &&
                          base != "alias" && !base.starts_with("as_strided");
  if ((info->has_values || rearranges) && !Communicates(space) && GivesTensors(*info)) {
    info->dtensor_counter = session.Intern("DTensor." + std::string(base));
  }
  return info;
}

void AddKeys(const c10::IValue& value, DispatchKeySet& keys) {
  if (value.isTensor()) {
    keys = keys | value.toTensor().key_set();
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) AddKeys(item, keys);
  } else if (value.isDevice() && value.toDevice().is_meta()) {
    keys = keys.add(DispatchKey::Meta);
  }
}

}  // namespace

OperatorInfo::Role OperatorInfo::RoleFor(c10::ArrayRef<const c10::IValue> arguments) const {
  DispatchKeySet keys;
  for (const c10::IValue& argument : arguments) AddKeys(argument, keys);
  // A transform turns its key off once it has had its turn, though one around it has yet to unwrap.
  const bool transformed = keys.has_any(kTransformKeys);
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  keys = (keys | local.included_) - local.excluded_;
  if (keys.has_backend(c10::BackendComponent::MetaBit)) return Role::kPretend;
  if (forwards || transformed || keys.has_any(kWrapperKeys)) return Role::kOuter;

  if (const DispatchKeySet autocast = keys & c10::autocast_dispatch_keyset; !autocast.empty()) {
    const DispatchKey key = autocast.highestPriorityTypeId();
    if (autocasts_inside ||
        (handle.hasKernelForDispatchKey(key) && !handle.isKernelFallthroughKernel(key))) {
      return Role::kOuter;
    }
  }
  if (handle.hasKernelForDispatchKey(DispatchKey::CompositeImplicitAutograd)) {
    const DispatchKey backend = (keys & kBackendKeys).highestPriorityTypeId();
    if (backend == DispatchKey::Undefined || !handle.hasKernelForDispatchKey(backend)) {
      return Role::kOuter;
    }
  }
  if (!keys.has(DispatchKey::Python)) return Role::kKernel;
  return c10::impl::TorchDispatchModeTLS::stack_len() > 0 ? Role::kOuter : Role::kSubclass;
}

bool OperatorInfo::DeliversLate(c10::ArrayRef<const c10::IValue> arguments) const {
  if (non_blocking < 0 || std::cmp_greater_equal(non_blocking, arguments.size()) ||
      !arguments[non_blocking].isBool() || !arguments[non_blocking].toBool()) {
    return false;
  }
  bool from_device = false;
  for (const c10::IValue& argument : arguments) {
    ForEachTensor(argument, [&](const at::Tensor& tensor) { from_device |= !tensor.is_cpu(); });
  }
  return from_device;
}

const OperatorInfo* FindOperator(const at::RecordFunction& function) {
  // An operator's name lives in its schema, so the name's address identifies it.
  thread_local ska::flat_hash_map<const char*, std::unique_ptr<OperatorInfo>> known;
  thread_local uint64_t generation = 0;
  if (const uint64_t now = registry_generation; std::exchange(generation, now) != now) {
    known.clear();
  }
  if (const auto found = known.find(function.name()); found != known.end()) {
    return found->second.get();
  }
  const std::optional<c10::OperatorName> name = function.operator_name();
  if (!name) return nullptr;
  const auto handle = c10::Dispatcher::singleton().findSchema(*name);
  // TorchScript reports its own copies of schemas, and then calls the dispatcher.
  if (!handle || handle->schema().name().c_str() != function.name()) return nullptr;
  return (known[function.name()] = Describe(*handle)).get();
}

void WatchOperatorRegistry() {
  static const auto* const registration = new c10::RegistrationHandleRAII(
      c10::Dispatcher::singleton().addRegistrationListener(std::make_unique<RegistryWatcher>()));
  (void)registration;
}

}  // namespace probe::capture
