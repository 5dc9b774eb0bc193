#include "client/capture/provenance.h"

#include <mutex>

#include <ATen/SequenceNumber.h>
#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/function.h>

#include "client/capture/flat_values.h"
#include "client/capture/own_work.h"
#include "client/capture/recomputation.h"
#include "client/capture/session.h"
#include "client/capture/slice_map.h"
#include "client/capture/tensor_kinds.h"

namespace probe::capture {

struct Product {
  // What the operator's record says of the tensor.
  struct Values {
    uint64_t fingerprint = 0;
    uint64_t sequence = 0;
    probe_label op{};
    bool has_bytes = false;
    bool zeros = false;
  };

  uint64_t stamp = 0;  // Rises from one product to the next.
  c10::ScalarType dtype = c10::ScalarType::Undefined;
  bool read_as_slice = false;
  // Empty until the operator's tensors have been read, and again once a change has been reported.
  std::optional<Values> values;
};

namespace {

// A storage that is filled in more slices than this is not followed in the further ones.
constexpr size_t kMostSlices = 1 << 17;
constexpr size_t kLeastSweep = 1024;
// Tensors that a step saves after this many are not followed.
constexpr size_t kMostSaved = 1 << 20;

struct Memory {
  // What operators have left in it. A storage that is resized keeps none of that.
  SliceMap<std::shared_ptr<Product>>& Products(const c10::Storage& now) {
    const std::pair<const void*, size_t> present(now.data(), now.nbytes());
    if (std::exchange(allocation, present) != present) products.Clear();
    return products;
  }

  // Keeps the storage's address from being used again, and not its bytes.
  c10::weak_intrusive_ptr<c10::StorageImpl> storage{c10::intrusive_ptr<c10::StorageImpl>()};
  uint64_t number = 0;  // Never used again, unlike the address.
  std::pair<const void*, size_t> allocation;
  SliceMap<std::shared_ptr<Product>> products;
  bool weight = false;
  bool temporary = false;  // This step made it, so it is no weight, though it may get a gradient.
};

// A tensor as the forward operator of an autograd node read it or made it.
struct AsSaved {
  Product::Values values;
  std::optional<WeakTensor> base;
};

struct State {
  // Starts afresh if calls may have gone unseen.
  void Refresh() {
    const Session& session = Session::Get();
    const std::pair now(session.turn(), session.epoch());
    if (std::exchange(stretch, now) == now) return;
    memories.clear();
    saved.clear();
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
    added.number = ++last_number;
    return added;
  }

  std::mutex mutex;
  // All guarded by mutex.
  ska::flat_hash_map<const c10::StorageImpl*, Memory> memories;
  ska::flat_hash_map<uint64_t, AsSaved> saved;
  size_t next_sweep = kLeastSweep;
  uint64_t last_number = 0;
  std::pair<uint64_t, uint64_t> stretch;
  uint64_t last_stamp = 0;
  uint64_t last_void_stamp = 0;
  uint64_t turn_given_up = 0;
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

// From the tensor's first element to its last, gaps included.
ByteRange BytesOf(const at::Tensor& tensor) {
  const int64_t size = tensor.element_size(), first = tensor.storage_offset();
  return {first * size, (first + Extent(tensor)) * size};
}

// Those bytes of the tensor's storage, which need not lie within the tensor.
at::Tensor SliceAt(const at::Tensor& tensor, ByteRange bytes) {
  const OwnWork own;
  const int64_t size = tensor.element_size();
  return tensor.as_strided({(bytes.end - bytes.begin) / size}, {1}, bytes.begin / size);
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

// Whether the tensor at that position holds other values than those that were `made`.
bool HoldsOther(const probe_call& call, uint32_t position, bool on_device,
                const Product::Values& made) {
  const probe_tensor& tensor = call.tensors[position];
  return (tensor.flags & PROBE_TENSOR_HAS_STATISTICS) != 0 && made.has_bytes == HasBytes(tensor) &&
         made.fingerprint != Fingerprint(call, tensor, on_device);
}

Product::Values ValuesAt(const probe_call& call, uint32_t position, bool on_device) {
  const probe_tensor& tensor = call.tensors[position];
  return {Fingerprint(call, tensor, on_device), call.sequence, call.op, HasBytes(tensor),
          tensor.statistics.min == 0 && tensor.statistics.max == 0};
}

bool IsLeaf(const at::Tensor& tensor) {
  return tensor.requires_grad() && tensor.is_leaf() && !tensor.is_view();
}

at::Tensor BaseOf(const at::Tensor& tensor) {
  return tensor.is_view() ? at::Tensor(tensor._base()) : tensor;
}

}  // namespace

void Provenance::Reset(const Scope& scope, Depth depth, bool communicates) {
  slices_.Reset({.depth = depth, .judged = true});
  reads_values_ = depth != Depth::kGeometry;
  communicates_ = communicates;
  consumed_.clear();
  produced_.clear();
  saved_.clear();
  differentiated_ = false;
  half_ = Half::kNeither;
  if (scope.node != 0 && scope.phase(false) == Phase::kBackward) {
    half_ = Half::kBackward;
    node_ = scope.node_number;
  } else if (!scope.in_backward && c10::GradMode::is_enabled() && !PacksSavedTensors()) {
    half_ = Half::kForward;
    node_ = at::sequence_number::peek();
  }
}

void Provenance::AddSaved(const at::Tensor& tensor, uint32_t position, uint64_t memory,
                          bool result) {
  const uint64_t region = RegionOf(tensor);
  if (region == 0) return;
  // Autograd saves a weight itself, so the backward follows it to any memory that it is given.
  const uint64_t identity =
      IsLeaf(tensor) ? Mix(Mix(Mix(0, reinterpret_cast<uintptr_t>(tensor.unsafeGetTensorImpl())),
                               tensor.numel()),
                           static_cast<uint64_t>(tensor.scalar_type()))
                     : Mix(region, memory);
  Saved& saved = saved_.emplace_back(
      Saved{position, Mix(Mix(identity, node_), result ? 1 : 0), !tensor.is_cpu()});
  if (result) saved.base.emplace(BaseOf(tensor).getIntrusivePtr());
}

bool Provenance::Consume(const at::Tensor& tensor, uint32_t position, bool written) {
  const bool leaf = IsLeaf(tensor);
  State& state = TheState();
  std::unique_lock lock(state.mutex);
  state.Refresh();
  Memory* memory = leaf || half_ == Half::kForward ? &state.Add(tensor) : state.Find(tensor);
  if (memory == nullptr) return false;
  differentiated_ = differentiated_ || tensor.requires_grad();
  // What an operator writes, such as a running mean, its later calls write again.
  if (half_ != Half::kNeither && !written) AddSaved(tensor, position, memory->number, false);
  if (half_ == Half::kBackward && tensor.requires_grad()) {
    const torch::autograd::Node* maker = torch::autograd::impl::grad_fn_unsafe(BaseOf(tensor));
    if (maker != nullptr && maker->sequence_nr() == node_) {
      AddSaved(tensor, position, memory->number, true);
    }
  }
  memory->weight = memory->weight || (leaf && !memory->temporary);
  const bool weight = memory->weight;
  if (!reads_values_ || RegionOf(tensor) == 0 || tensor.numel() == 0) return weight;

  const ByteRange bytes = BytesOf(tensor);
  std::vector<std::pair<size_t, ByteRange>> unread;
  for (const auto& [slice, product] : memory->Products(tensor.storage()).Overlapping(bytes)) {
    if (product->stamp <= state.last_void_stamp || product->dtype != tensor.scalar_type()) continue;
    if (slice != bytes) {
      // A slice costs a reading of its own. A collective pays that for all that it sends. Otherwise
      // it is paid once for each slice, and not for a part of a result, which many operators take.
      const bool within = bytes.Contains(slice);
      if (!within && !communicates_) continue;
      if (std::exchange(product->read_as_slice, true) && !(within && communicates_)) continue;
      unread.emplace_back(consumed_.size(), slice);
    }
    // torch marks so the memory that it has lent to NumPy, or borrowed from anyone.
    consumed_.push_back({position, product, !tensor.is_cpu(), !tensor.storage().resizable()});
  }
  lock.unlock();  // Reading may wait for the queue, and may settle earlier calls.
  for (const auto& [link, slice] : unread) {
    consumed_[link].slice = slices_.Add(SliceAt(tensor, slice), /*with_margins=*/false);
  }
  return weight;
}

void Provenance::Produce(const at::Tensor& tensor, uint32_t position) {
  if (RegionOf(tensor) == 0) return;
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  state.Refresh();
  Memory& memory = state.Add(tensor);
  if (half_ == Half::kForward && differentiated_) AddSaved(tensor, position, memory.number, true);
  if (state.turn_given_up == Session::Get().turn()) return;
  memory.temporary = !memory.weight;
  if (tensor.numel() == 0) return;
  auto& products = memory.Products(tensor.storage());
  if (products.size() == kMostSlices) return products.Erase(BytesOf(tensor));
  const auto product = std::make_shared<Product>(Product{++state.last_stamp, tensor.scalar_type()});
  products.Replace(BytesOf(tensor), product);
  produced_.push_back({position, product, !tensor.is_cpu()});
}

bool Provenance::Land(bool wait) { return !slices_.in_flight() || slices_.Land(wait); }

void Provenance::Settle(probe_call& call) {
  if (consumed_.empty() && produced_.empty() && saved_.empty()) return;
  const std::lock_guard lock(TheState().mutex);
  SettleConsumed(call);
  for (const Link& link : produced_) {
    if ((call.tensors[link.position].flags & PROBE_TENSOR_HAS_STATISTICS) == 0) continue;
    link.product->values = ValuesAt(call, link.position, link.on_device);
  }
  SettleSaved(call);
}

void Provenance::SettleConsumed(probe_call& call) {
  probe_call slices{};
  slices_.Export(slices);
  for (const Link& link : consumed_) {
    std::optional<Product::Values>& made = link.product->values;
    if (!made ||
        !HoldsOther(link.slice ? slices : call, link.slice.value_or(link.position), link.on_device,
                    *made) ||
        !IsRead(call, link.position)) {
      continue;
    }
    // A change to zeros is the easiest to explain, so it must not hide another.
    if (call.alteration.producer_sequence == 0 || (call.alteration.zeroed != 0 && !made->zeros)) {
      call.alteration = {made->sequence, made->op, link.position, link.shared, made->zeros};
    }
    // One change is one finding. Another tensor's is left for its next reader.
    if (call.alteration.tensor == link.position) made.reset();
  }
}

void Provenance::SettleSaved(probe_call& call) {
  auto& all = TheState().saved;
  for (Saved& saved : saved_) {
    if (half_ == Half::kForward) {
      if (differentiated_ && all.size() < kMostSaved &&
          (call.tensors[saved.position].flags & PROBE_TENSOR_HAS_STATISTICS) != 0) {
        all[saved.key] = {ValuesAt(call, saved.position, saved.on_device), std::move(saved.base)};
      }
      continue;
    }
    const auto found = all.find(saved.key);
    // Autograd unpacks a saved result as a new tensor. The result itself comes back only as a
    // gradient, from a kernel that has reused its memory.
    if (found == all.end() || (saved.base && saved.base == found->second.base) ||
        !HoldsOther(call, saved.position, saved.on_device, found->second.values) ||
        !IsRead(call, saved.position)) {
      continue;
    }
    const Product::Values& made = found->second.values;
    // A write that nothing explains says more.
    const probe_alteration& other = call.alteration;
    if (other.producer_sequence == 0 || other.shared != 0 || other.zeroed != 0) {
      call.alteration = {made.sequence, made.op, saved.position, 0, 0, /*saved=*/1};
    }
    all.erase(found);
    break;
  }
  saved_.clear();
}

void Provenance::NoteWrite(const at::Tensor& tensor) {
  if (!tensor.defined()) return;
  // A sparse tensor's values lie in a storage that it does not show.
  if (!tensor.has_storage()) return NoteUnseenWrites();
  State& state = TheState();
  const std::lock_guard lock(state.mutex);
  Memory* memory = state.Find(tensor);
  if (memory == nullptr) return;
  // An empty output is about to be resized, and a nested tensor has no one range.
  const bool bounded = HasPlainShape(tensor) && tensor.numel() > 0;
  bounded ? memory->products.Erase(BytesOf(tensor)) : memory->products.Clear();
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
