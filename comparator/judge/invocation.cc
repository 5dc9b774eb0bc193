#include "comparator/judge/invocation.h"

#include <ATen/ATen.h>
#include <ATen/ScalarOps.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/DefaultDtype.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "common/record/record.h"
#include "common/torch/torch_types.h"
#include "comparator/judge/isolated_torch_state.h"

namespace probe {
namespace {

std::optional<c10::OperatorHandle> FindHandle(std::string_view qualified) {
  const OperatorName name(qualified);
  return c10::Dispatcher::singleton().findSchema(
      {absl::StrCat(name.space, "::", name.base), std::string(name.overload)});
}

c10::IValue ToIValue(const v1::Value& value, const Tensors& tensors, const Setting& setting) {
  switch (value.kind_case()) {
    case v1::Value::kTensor:
      return tensors[value.tensor()];
    case v1::Value::kInteger:
      return value.integer();
    case v1::Value::kReal:
      return value.real();
    case v1::Value::kBoolean:
      return value.boolean();
    case v1::Value::kComplex:
      return c10::complex<double>(value.complex().real(), value.complex().imaginary());
    case v1::Value::kText:
      return value.text().text();
    case v1::Value::kList: {
      c10::impl::GenericList list(c10::AnyType::get());
      for (const v1::Value& item : value.list().items()) {
        list.push_back(ToIValue(item, tensors, setting));
      }
      return list;
    }
    case v1::Value::kDtype:
      return setting.wide ? Widest(ToScalarType(value.dtype())) : ToScalarType(value.dtype());
    case v1::Value::kDevice:
      return setting.place ? setting.place(value.device().text()) : c10::Device(at::kCPU);
    case v1::Value::kLayout:
      return int64_t{value.layout()};
    case v1::Value::kMemoryFormat:
      return int64_t{value.memory_format()};
    case v1::Value::kOpaque:
      if (value.opaque().text() == "Generator") return {};
      throw CannotJudge{v1::SKIP_UNSUPPORTED, absl::StrCat("an argument (", value.opaque().text(),
                                                           ") cannot be rebuilt")};
    case v1::Value::kDict:
    case v1::Value::kNamedTuple:
    case v1::Value::kDescribed:
      throw CannotJudge{v1::SKIP_UNSUPPORTED,
                        absl::StrCat("an argument (",
                                     value.has_dict()          ? "a dict"
                                     : value.has_named_tuple() ? "a named tuple"
                                                               : "a Python object",
                                     ") cannot be rebuilt")};
    case v1::Value::KIND_NOT_SET:
      break;
  }
  return {};
}

// Gives `value` the type that a schema wants, and throws if it cannot have it: kernels trust
// theirs.
c10::IValue Coerce(const c10::IValue& value, const c10::TypePtr& type) {
  if (const auto* optional = type->castRaw<c10::OptionalType>()) {
    return value.isNone() ? value : Coerce(value, optional->getElementType());
  }
  if (const auto* list_type = type->castRaw<c10::ListType>()) {
    c10::impl::GenericList list(list_type->getElementType());
    for (const c10::IValue& item : value.toListRef()) {
      list.push_back(Coerce(item, list_type->getElementType()));
    }
    return list;
  }
  if (type->kind() == c10::TypeKind::TensorType && value.isNone()) return at::Tensor();
  // A program spells its arguments as Python does.
  if (type->kind() == c10::TypeKind::TensorType && value.isScalar()) {
    return at::native::wrapped_scalar_tensor(value.toScalar());
  }
  if (type->kind() == c10::TypeKind::FloatType && value.isInt()) {
    return static_cast<double>(value.toInt());
  }
  if (type->kind() == c10::TypeKind::NumberType && value.isBool()) return value;
  TORCH_CHECK(value.type()->isSubtypeOf(*type), "an argument is a ", value.tagKind(),
              " where the schema wants ", type->str());
  return value;
}

Results CallOperator(const c10::OperatorHandle& handle, const Arguments& arguments) {
  const std::vector<c10::Argument>& parameters = handle.schema().arguments();
  for (size_t i = 0; i < arguments.names.size(); ++i) {
    const std::string_view name = arguments.names[i];
    // An optional argument that a later torch has added changes nothing while it is None.
    TORCH_CHECK(arguments.values[i].isNone() ||
                    std::ranges::count(parameters, name, &c10::Argument::name) > 0,
                "the bench's operator has no argument called ", name);
  }
  Results stack;
  for (const c10::Argument& parameter : parameters) {
    if (parameter.name() == "pin_memory" &&
        parameter.type()->kind() == c10::TypeKind::OptionalType) {
      stack.emplace_back();
    } else if (std::ranges::count(arguments.names, parameter.name()) > 0) {
      stack.push_back(Coerce(arguments[parameter.name()].value(), parameter.type()));
    } else {
      TORCH_CHECK(parameter.default_value(), "the call lacks the argument ", parameter.name());
      stack.push_back(*parameter.default_value());
    }
  }
  handle.callBoxed(stack);
  return stack;
}

void FlattenList(const c10::IValue& value, std::vector<c10::IValue>& out) {
  if (!value.isList()) return out.push_back(value);
  for (const c10::IValue& item : value.toListRef()) FlattenList(item, out);
}

at::Tensor AsTensor(const c10::IValue& value) {
  if (value.isTensor()) return value.toTensor().defined() ? Plain(value.toTensor()) : at::Tensor();
  if (!value.isScalar()) return {};
  const c10::Scalar number = value.toScalar();
  return at::scalar_tensor(number, number.type());
}

// An operator gives the default dtype when it makes real numbers and no operand has a type for
// them. This gets `type` of it without that being the default.
void SpellOutDefault(const v1::Call& call, c10::ScalarType type, bool wide, Arguments& arguments) {
  if (call.kind() == v1::Call::KIND_API || call.results().empty() ||
      !call.results(0).has_tensor() ||
      Info(call.tensors(call.results(0).tensor()).dtype()).kind != DTypeInfo::Kind::kFloat) {
    return;
  }
  std::vector<c10::IValue> flat;
  for (const c10::IValue& value : arguments.values) FlattenList(value, flat);
  const auto typed = [](const c10::IValue& value) {
    return value.isTensor() && IsFloating(value.toTensor()) &&
           !value.toTensor().unsafeGetTensorImpl()->is_wrapped_number();
  };
  if (std::ranges::any_of(flat, typed)) return;
  const bool pointwise = wide && OperatorHasTag(call.op().name().text(), at::Tag::pointwise);
  for (size_t i = 0; i < arguments.values.size(); ++i) {
    c10::IValue& value = arguments.values[i];
    if (arguments.names[i] == "dtype" && value.isNone()) {
      value = type;
      arguments.is_dtype[i] = true;
    } else if (pointwise && value.isTensor() && arguments.names[i] != "condition") {
      value = value.toTensor().to(type);
    }
  }
}

}  // namespace

void Flatten(const v1::Value& value, std::vector<const v1::Value*>& out) {
  if (!value.has_list() && !value.has_named_tuple()) return out.push_back(&value);
  for (const v1::Argument& field : value.named_tuple().items()) Flatten(field.value(), out);
  for (const v1::Value& item : value.list().items()) Flatten(item, out);
}

std::optional<Kernel> FindOperatorKernel(std::string_view name) {
  const std::optional<c10::OperatorHandle> handle = FindHandle(name);
  if (!handle) return std::nullopt;
  return [handle](const Arguments& arguments) { return CallOperator(*handle, arguments); };
}

bool OperatorHasTag(std::string_view name, at::Tag tag) {
  const std::optional<c10::OperatorHandle> handle = FindHandle(name);
  return handle && handle->hasTag(tag);
}

bool OperatorIsView(std::string_view name) {
  const std::optional<c10::OperatorHandle> handle = FindHandle(name);
  return handle && IsView(*handle);
}

const v1::Value* FindArgument(const v1::Call& call, std::string_view name) {
  for (const v1::Argument& argument : call.arguments()) {
    if (argument.name().text() == name) return &argument.value();
  }
  return nullptr;
}

Arguments Bind(const v1::Call& call, const Tensors& tensors, const Setting& setting) {
  Arguments arguments;
  for (const v1::Argument& argument : call.arguments()) {
    arguments.names.push_back(argument.name().text());
    arguments.is_dtype.push_back(argument.value().has_dtype());
    arguments.values.push_back(ToIValue(argument.value(), tensors, setting));
  }
  return arguments;
}

Outputs Invoke(const Kernel& kernel, const v1::Call& call, Tensors tensors,
               const Setting& setting) {
  const v1::DType recorded = call.precision().default_dtype();
  const c10::ScalarType default_dtype = setting.wide ? at::kDouble
                                        : Info(recorded).kind == DTypeInfo::Kind::kFloat
                                            ? ToScalarType(recorded)
                                            : at::kFloat;
  Outputs outputs{.tensors = std::move(tensors)};
  Arguments arguments = Bind(call, outputs.tensors, setting);
  absl::Cleanup restore = [was = c10::get_default_dtype()] { c10::set_default_dtype(was); };
  if (IsolatedTorchState::Present()) {
    std::move(restore).Cancel();
    SpellOutDefault(call, default_dtype, setting.wide, arguments);
  } else {
    c10::set_default_dtype(c10::scalarTypeToTypeMeta(default_dtype));
  }
  for (const c10::IValue& result : kernel(arguments)) FlattenList(result, outputs.results);
  return outputs;
}

at::Tensor Slot::In(const Outputs& outputs) const {
  if (operand >= 0) return Plain(outputs.tensors[operand]);
  return result < std::ssize(outputs.results) ? AsTensor(outputs.results[result]) : at::Tensor();
}

at::Tensor Slot::In(const Recording& recording) const {
  if (recorded.has_tensor()) return Plain(recording.at(recorded.tensor()));
  return foreign() ? at::Tensor() : AsTensor(ToIValue(recorded, {}, {}));
}

std::vector<Slot> SlotsOf(const v1::Call& call, int first_item) {
  std::vector<const v1::Value*> results;
  for (const v1::Value& result : call.results()) Flatten(result, results);
  std::vector<Slot> writes;
  const std::vector<std::string> names =
      call.writes().empty() ? std::vector<std::string>() : OperandNames(call, first_item);
  std::vector<int> write_of(call.tensors_size(), -1);  // By the position of the tensor afterwards.
  for (const v1::Write& write : call.writes()) {
    if (!write.declared()) continue;
    if (write_of[write.after()] < 0) write_of[write.after()] = static_cast<int>(writes.size());
    Slot& slot = writes.emplace_back();
    slot.name = names[write.before()];
    slot.operand = static_cast<int>(write.before());
    slot.recorded.set_tensor(write.after());
  }
  std::vector<Slot> slots;
  for (int i = 0; i < std::ssize(results); ++i) {
    if (const int written = results[i]->has_tensor() ? write_of[results[i]->tensor()] : -1;
        written >= 0) {
      writes[written].returned_as = i;
    } else {
      slots.push_back(
          {.name = absl::StrCat("output ", first_item + i), .result = i, .recorded = *results[i]});
    }
    // It may be a sequence to a reference, as torch.Size is, and then later results do not line up.
    if (results[i]->has_described()) break;
  }
  slots.insert(slots.end(), writes.begin(), writes.end());
  return slots;
}

void DropOperands(const std::vector<Slot>& slots, Outputs& outputs) {
  Tensors kept(outputs.tensors.size());
  for (const Slot& slot : slots) {
    if (slot.operand >= 0) kept[slot.operand] = outputs.tensors[slot.operand];
  }
  outputs.tensors = std::move(kept);
}

std::string OperandName(const v1::Call& call, uint32_t position, int first_item) {
  return OperandNames(call, first_item)[position];
}

std::vector<std::string> OperandNames(const v1::Call& call, int first_item) {
  std::vector<std::string> names(call.tensors_size(), "an argument");
  // From the end, so that a tensor that is passed twice has the name of its first place.
  for (int i = call.arguments_size(); i-- > 0;) {
    const v1::Argument& argument = call.arguments(i);
    const std::string name =
        argument.has_name() ? argument.name().text() : absl::StrCat("argument ", i);
    std::vector<const v1::Value*> items;
    Flatten(argument.value(), items);
    for (int64_t item = std::ssize(items); item-- > 0;) {
      if (!items[item]->has_tensor()) continue;
      names[items[item]->tensor()] =
          argument.value().has_list() ? absl::StrCat(name, "[", first_item + item, "]") : name;
    }
  }
  return names;
}

}  // namespace probe
