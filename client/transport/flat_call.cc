#include "client/transport/flat_call.h"

#include <algorithm>
#include <new>

#include "common/record/content.h"
#include "common/record/monitoring.h"
#include "common/record/record.h"

namespace probe {
namespace {

static_assert(PROBE_GAP_QUEUE_FULL == int{v1::Gap::REASON_QUEUE_FULL} &&
              PROBE_GAP_CAPTURE_ERROR == int{v1::Gap::REASON_CAPTURE_ERROR} &&
              PROBE_GAP_GRAPH_RECORDING == int{v1::Gap::REASON_GRAPH_RECORDING} &&
              PROBE_GAP_COMPILED_KERNEL == int{v1::Gap::REASON_COMPILED_KERNEL});

// Visits the call's arrays, the most strictly aligned first.
template <typename Call, typename Visit>
void ForEachArray(Call& call, Visit visit) {
  visit(call.tensors, call.tensor_count);
  visit(call.values, call.value_count);
  visit(call.part_values, call.part_value_count);
  visit(call.integers, call.integer_count);
  visit(call.parts, call.part_count);
  visit(call.writes, call.write_count);
  visit(call.bytes, call.byte_count);
}

void Encode(const probe_call& call, const probe_tensor& from, v1::Tensor& out) {
  const auto has = [&](uint32_t flag) { return (from.flags & flag) != 0; };
  const int64_t* shape = call.integers + from.geometry;
  const int64_t* strides = shape + from.dims;
  out.set_dtype(static_cast<v1::DType>(from.dtype));
  out.mutable_shape()->Add(shape, strides);
  out.mutable_strides()->Add(strides, strides + from.dims);
  out.set_storage_offset(from.storage_offset);
  out.set_storage(from.storage);
  if (from.device != 0) out.mutable_device()->set_id(from.device);
  if (from.unreadable != 0) out.mutable_unreadable()->set_id(from.unreadable);
  if (from.type != 0) out.mutable_type()->set_id(from.type);
  if (from.other_dtype != 0) out.mutable_other_dtype()->set_id(from.other_dtype);
  if (from.name != 0) out.mutable_name()->set_id(from.name);
  if (from.part != 0) out.mutable_part()->set_id(from.part);
  if (from.sharding != 0) out.mutable_sharding()->set_id(from.sharding);
  out.set_rearranged(has(PROBE_TENSOR_REARRANGED));
  if (has(PROBE_TENSOR_HAS_CHECKSUM)) out.set_checksum(from.checksum);
  out.set_conjugate(has(PROBE_TENSOR_CONJUGATE));
  out.set_negative(has(PROBE_TENSOR_NEGATIVE));
  out.set_requires_grad(has(PROBE_TENSOR_REQUIRES_GRAD));
  out.set_weight(has(PROBE_TENSOR_WEIGHT));
  out.set_wrapped_number(has(PROBE_TENSOR_WRAPPED_NUMBER));
  if (has(PROBE_TENSOR_HAS_STATISTICS))
    EncodeStatistics(from.statistics, *out.mutable_statistics());
  if (!has(PROBE_TENSOR_HAS_CONTENT)) return;
  out.set_packed(has(PROBE_TENSOR_PACKED));
  const size_t reference_size = ReferenceBytes(from.content_size);
  SetContent(from.content_size, {call.bytes + from.reference, reference_size},
             *out.mutable_content());
  const char* margins = call.bytes + from.margins;
  if (from.margin_below_size > 0) out.set_margin_below(margins, from.margin_below_size);
  if (from.margin_above_size > 0) {
    out.set_margin_above(margins + from.margin_below_size, from.margin_above_size);
  }
}

void Encode(const probe_value*& next, v1::Argument& out);

// Consumes one value, and its items if it has any.
void Encode(const probe_value*& next, v1::Value& out) {
  const probe_value& from = *next++;
  switch (from.kind) {
    case PROBE_TENSOR:
      return out.set_tensor(from.integer);
    case PROBE_INTEGER:
      return out.set_integer(from.integer);
    case PROBE_REAL:
      return out.set_real(from.real);
    case PROBE_BOOLEAN:
      return out.set_boolean(from.integer != 0);
    case PROBE_COMPLEX:
      out.mutable_complex()->set_real(from.real);
      return out.mutable_complex()->set_imaginary(from.imaginary);
    case PROBE_TEXT:
      return out.mutable_text()->set_id(from.integer);
    case PROBE_LIST: {
      v1::Value::List& list = *out.mutable_list();
      for (int64_t i = 0; i < from.integer; ++i) Encode(next, *list.add_items());
      return;
    }
    case PROBE_DTYPE:
      return out.set_dtype(static_cast<v1::DType>(from.integer));
    case PROBE_DEVICE:
      return out.mutable_device()->set_id(from.integer);
    case PROBE_LAYOUT:
      return out.set_layout(from.integer);
    case PROBE_MEMORY_FORMAT:
      return out.set_memory_format(from.integer);
    case PROBE_OPAQUE:
      return out.mutable_opaque()->set_id(from.integer);
    case PROBE_DICT:
    case PROBE_NAMED_TUPLE:
    case PROBE_DESCRIBED: {
      v1::Value::Fields* fields = from.kind == PROBE_DICT        ? out.mutable_dict()
                                  : from.kind == PROBE_DESCRIBED ? out.mutable_described()
                                                                 : out.mutable_named_tuple();
      for (int64_t i = 0; i < from.integer; ++i) Encode(next, *fields->add_items());
      return;
    }
    default:
      return;
  }
}

void Encode(const probe_value*& next, v1::Argument& out) {
  if (next->name != 0) out.mutable_name()->set_id(next->name);
  Encode(next, *out.mutable_value());
}

void Encode(const probe_collective& from, v1::Collective& out) {
  out.mutable_group()->set_id(from.group);
  out.mutable_ranks()->set_id(from.ranks);
  if (from.peer >= 0) out.set_peer(from.peer);
  out.set_sequence(from.sequence);
}

void Encode(const probe_label& from, v1::Label& out) {
  out.mutable_name()->set_id(from.name);
  out.set_index(from.index);
}

void Encode(const probe_alteration& from, v1::Alteration& out) {
  out.set_tensor(from.tensor);
  out.set_producer_sequence(from.producer_sequence);
  Encode(from.producer, *out.mutable_producer());
  out.set_shared(from.shared != 0);
  out.set_zeroed(from.zeroed != 0);
  out.set_saved(from.saved != 0);
}

void Encode(const probe_recomputation& from, v1::Recomputation& out) {
  out.set_original_sequence(from.original_sequence);
  out.set_same_inputs(from.same_inputs != 0);
  if (out.same_inputs()) EncodeStatistics(from.original, *out.mutable_original());
}

void Encode(const probe_call& call, const probe_part& from, v1::Part& out) {
  out.set_kind(static_cast<v1::Part::Kind>(from.kind));
  if (from.name != 0) out.mutable_name()->set_id(from.name);
  out.set_earlier(from.earlier != 0);
  const probe_value* next = call.part_values + from.begin;
  while (next < call.part_values + from.results_begin) Encode(next, *out.add_arguments());
  while (next < call.part_values + from.end) Encode(next, *out.add_results());
}

void Encode(const probe_precision& from, v1::Precision& out) {
  out.set_matmul(static_cast<v1::Precision::Float32>(from.matmul));
  out.set_convolution(static_cast<v1::Precision::Float32>(from.convolution));
  out.set_rnn(static_cast<v1::Precision::Float32>(from.rnn));
  out.set_float16_reduction(from.float16_reduction != 0);
  out.set_bfloat16_reduction(from.bfloat16_reduction != 0);
  out.set_float16_accumulation(from.float16_accumulation != 0);
  out.set_autocast(static_cast<v1::DType>(from.autocast));
  out.set_default_dtype(static_cast<v1::DType>(from.default_dtype));
  out.set_deterministic(from.deterministic != 0);
}

}  // namespace

void EncodeStatistics(const probe_statistics& from, v1::Statistics& out) {
  out.set_min(from.min);
  out.set_max(from.max);
  out.set_sum(from.sum);
  out.set_sum_of_squares(from.sum_of_squares);
  out.set_nan_count(from.nan_count);
  out.set_positive_infinity_count(from.positive_infinity_count);
  out.set_negative_infinity_count(from.negative_infinity_count);
}

int64_t FlatSize(const probe_call& call) {
  int64_t size = sizeof call;
  ForEachArray(call, [&](const auto* array, uint32_t count) { size += count * sizeof *array; });
  return size;
}

void Flatten(const probe_call& call, char* out) {
  probe_call& copy = *new (out) probe_call(call);
  out += sizeof copy;
  ForEachArray(copy, [&]<typename T>(const T*& array, uint32_t count) {
    T* placed = reinterpret_cast<T*>(out);
    out = reinterpret_cast<char*>(std::copy_n(array, count, placed));
    array = placed;
  });
}

bool AllDigests(const char* flat, absl::FunctionRef<bool(const Digest&)> test) {
  const probe_call& call = *reinterpret_cast<const probe_call*>(flat);
  for (const probe_tensor& tensor : std::span(call.tensors, call.tensor_count)) {
    if ((tensor.flags & PROBE_TENSOR_HAS_CONTENT) == 0 || tensor.content_size <= kInlineBytes) {
      continue;
    }
    for (int64_t at = 0; at < ReferenceBytes(tensor.content_size); at += sizeof(Digest)) {
      Digest digest;
      std::copy_n(call.bytes + tensor.reference + at, digest.size(), digest.begin());
      if (!test(digest)) return false;
    }
  }
  return true;
}

void EncodeFlatCall(const char* flat, v1::Call& out) {
  const probe_call& call = *reinterpret_cast<const probe_call*>(flat);
  out.set_kind(static_cast<v1::Call::Kind>(call.kind));
  out.set_sequence(call.sequence);
  out.set_step(call.step);
  out.set_phase(static_cast<v1::Phase>(call.phase));
  Encode(call.op, *out.mutable_op());
  if (call.api.name != 0) Encode(call.api, *out.mutable_api());
  if (call.module.name != 0) Encode(call.module, *out.mutable_module());
  if (call.node != 0) out.mutable_node()->set_id(call.node);
  out.set_frame(call.frame);
  if (call.outer.name != 0) Encode(call.outer, *out.mutable_outer());
  if (call.collective.group != 0) Encode(call.collective, *out.mutable_collective());
  if (call.alteration.producer_sequence != 0) Encode(call.alteration, *out.mutable_alteration());
  if (call.recomputation.original_sequence != 0) {
    Encode(call.recomputation, *out.mutable_recomputation());
  }
  for (const probe_part& part : std::span(call.parts, call.part_count)) {
    Encode(call, part, *out.add_parts());
  }
  out.set_raised((call.flags & PROBE_CALL_RAISED) != 0);
  out.set_gradient((call.flags & PROBE_CALL_GRADIENT) != 0);
  out.set_omits_arguments((call.flags & PROBE_CALL_OMITS_ARGUMENTS) != 0);
  out.set_omits_results((call.flags & PROBE_CALL_OMITS_RESULTS) != 0);
  out.set_left_out((call.flags & PROBE_CALL_LEFT_OUT) != 0);
  out.set_clipping((call.flags & PROBE_CALL_CLIPPING) != 0);
  if (IsMonitoring(out)) {
    // SplitMonitoring has just serialized it.
    std::ignore = out.mutable_monitoring()->ParseFromString({call.bytes, call.byte_count});
  }
  if (GetsVerdict(out)) Encode(call.precision, *out.mutable_precision());
  for (uint32_t i = 0; i < call.tensor_count; ++i) {
    Encode(call, call.tensors[i], *out.add_tensors());
  }
  const probe_value* next = call.values;
  while (next < call.values + call.parameters_begin) Encode(next, *out.add_arguments());
  while (next < call.values + call.results_begin) Encode(next, *out.add_parameters());
  while (next < call.values + call.value_count) Encode(next, *out.add_results());
  for (uint32_t i = 0; i < call.write_count; ++i) {
    v1::Write& write = *out.add_writes();
    write.set_before(call.writes[i].before);
    write.set_after(call.writes[i].after);
    write.set_declared(call.writes[i].declared != 0);
  }
}

}  // namespace probe
