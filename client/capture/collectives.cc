#include "client/capture/collectives.h"

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <numeric>
#include <thread>

#include <c10/util/StringUtil.h>
#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>
#include <torch/custom_class.h>

#include "client/capture/host.h"
#include "client/capture/operator_info.h"
#include "client/capture/session.h"
#include "client/capture/tensor_kinds.h"
#include "common/torch/torch_releases.h"

namespace probe::capture {

class Transfer {
 public:
  probe_collective collective{};
  std::vector<at::Tensor> received;
  c10::Device device = c10::kCPU;
  bool asynchronous = true;
  bool sends_buffers = false;
  c10::intrusive_ptr<c10d::Work> work;
  // Gloo completes it, and runs DDP's hooks, before the work says that it is done.
  c10::intrusive_ptr<c10::ivalue::Future> future;
  bool complete = false;  // Guarded by Watch::mutex.

  // Gloo's reduce-scatter never says that it is done, so that is told from what the job does next.
  struct Silent {
    size_t copies_left = 0;  // With which its wait() delivers the results.
    bool waited = false;     // The job will have by its next call on `thread`.
    std::thread::id thread = std::this_thread::get_id();
  };
  std::optional<Silent> silent;  // Guarded by Watch::mutex.

  // As when another rank never came. Only of a transfer that is complete.
  bool failed() const { return future != nullptr && future->hasError(); }
};

namespace {

// A job that never waits for what it receives must not fill the memory.
constexpr size_t kMaxWatched = 4096;

struct Waiting {
  Record::Pointer record;
  Transfers transfers;
  std::function<void(Record&)> add_results;
};

struct Watch {
  std::mutex mutex;
  Transfers transfers;  // Guarded by mutex, as the rest.
  std::vector<Waiting> records;
  uint64_t turn = 0;
  // By group, sender and receiver; for a collective the last two are -1.
  std::map<std::array<int64_t, 3>, uint32_t> counts;
  std::atomic<bool> any = false;  // Spares other jobs the lock.
};

Watch& TheWatch() {
  static auto* const watch = new Watch;
  return *watch;
}

template <typename Class>
c10::intrusive_ptr<Class> As(const c10::IValue& value) {
  const bool is_one =
      value.isCustomClass() &&
      value.toObjectRef().type() == c10::getCustomClassType<c10::intrusive_ptr<Class>>();
  return is_one ? value.toCustomClass<Class>() : c10::intrusive_ptr<Class>();
}

// Empty if the backend does not say. HCCL has no options, and the group of all ranks lists none.
std::vector<uint64_t> RanksFromBackend(c10d::ProcessGroup& group) try {
  const std::vector<c10::Device> devices = group.getDeviceTypes();
  return devices.empty() ? std::vector<uint64_t>()
                         : RanksOfBackend(*group.getBackend(devices.front().type()));
} catch (const c10::Error&) {
  return {};
}

// The answer is kept, since asking the host takes the GIL.
std::vector<uint64_t> GlobalRanks(c10d::ProcessGroup& group) {
  using Group = c10::intrusive_ptr<c10d::ProcessGroup>;
  // A weak pointer keeps a later group from having the same address.
  thread_local std::map<c10::weak_intrusive_ptr<c10d::ProcessGroup>, std::vector<uint64_t>> known;
  std::vector<uint64_t>& ranks =
      known[c10::weak_intrusive_ptr<c10d::ProcessGroup>(Group::reclaim_copy(&group))];
  if (ranks.empty()) ranks = RanksFromBackend(group);
  if (ranks.empty()) ranks = RanksOfGroup(group.getGroupName());
  if (!ranks.empty()) return ranks;
  std::vector<uint64_t> world(group.getSize());
  std::iota(world.begin(), world.end(), 0);
  return world;
}

// See v1::Collective.ranks.
std::string RanksText(const std::vector<uint64_t>& ranks) {
  constexpr size_t kLongestName = 4096;
  std::string text = c10::Join(",", ranks);
  if (text.size() < kLongestName) return text;
  text.clear();
  for (size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    text += (first == 0 ? "" : ",") + std::to_string(ranks[first]);
    if (first + 1 == ranks.size() || ranks[first + 1] <= ranks[first]) continue;
    const uint64_t stride = ranks[first + 1] - ranks[first];
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + stride) ++last;
    text += c10::str("-", ranks[last], "/", stride);
  }
  return text;
}

// A device runs its streams in order, so a job that uses what a transfer brings has made the stream
// wait for it, though the host may not yet know that it is done.
bool IsUsed(const Transfer& transfer, c10::ArrayRef<const c10::IValue> arguments) {
  bool used = false;
  for (const at::Tensor& received : transfer.received) {
    if (received.is_cpu() && !transfer.silent) continue;
    for (const c10::IValue& argument : arguments) {
      ForEachTensor(argument, [&](const at::Tensor& t) { used = used || Overlap(received, t); });
    }
  }
  return used;
}

bool IsSilentlyComplete(Transfer& transfer, c10::ArrayRef<const c10::IValue> arguments) {
  Transfer::Silent& silent = *transfer.silent;
  if (silent.copies_left > 0) {
    if (!arguments.empty() && IsUsed(transfer, arguments.slice(0, 1))) {
      silent = {silent.copies_left - 1, /*waited=*/true};
    }
    return false;
  }
  if (IsUsed(transfer, arguments)) return true;
  return silent.thread == std::this_thread::get_id() &&
         std::exchange(silent.waited, !transfer.asynchronous);
}

bool IsComplete(Transfer& transfer, c10::ArrayRef<const c10::IValue> arguments) try {
  if (IsRecordingGraph(transfer.device)) return false;
  if (transfer.silent)
    return transfer.work->isCompleted() || IsSilentlyComplete(transfer, arguments);
  if (transfer.work == nullptr) return !transfer.asynchronous || IsUsed(transfer, arguments);
  return (transfer.future != nullptr && transfer.future->completed()) ||
         IsUsed(transfer, arguments) || transfer.work->isCompleted();
} catch (const std::exception&) {
  return true;
}

// Whether both write to some of the same memory.
bool Collide(const Transfer& a, const Transfer& b) {
  return std::ranges::any_of(a.received, [&](const at::Tensor& mine) {
    return std::ranges::any_of(b.received, [&](auto& theirs) { return Overlap(mine, theirs); });
  });
}

// Gives up the oldest transfers until no more than `keep` are left.
void Settle(c10::ArrayRef<const c10::IValue> arguments, size_t keep) {
  Watch& watch = TheWatch();
  // Freeing a tensor may need the GIL, whose holder may be waiting for the lock.
  Transfers done;
  std::vector<Waiting> finished;
  std::vector<std::pair<Record::Pointer, Record::End>> records;
  {
    const std::lock_guard lock(watch.mutex);
    size_t left = watch.transfers.size();
    std::erase_if(watch.transfers, [&](const std::shared_ptr<Transfer>& transfer) {
      transfer->complete = IsComplete(*transfer, arguments);
      if (!transfer->complete && left <= keep) return false;
      done.push_back(transfer);
      --left;
      return true;
    });
    const auto watched = [&](const auto& t) { return std::ranges::count(watch.transfers, t) > 0; };
    std::erase_if(watch.records, [&](Waiting& waiting) {
      const auto complete = [](const auto& transfer) { return transfer->complete; };
      const bool whole = std::ranges::all_of(waiting.transfers, complete);
      if (!whole && (done.empty() || std::ranges::any_of(waiting.transfers, watched))) return false;
      const Record::End end = !whole ? Record::End::kUnfinished
                              : std::ranges::any_of(waiting.transfers, &Transfer::failed)
                                  ? Record::End::kRaised
                                  : Record::End::kReturned;
      // Under the lock, so that no other thread's kernel runs on these tensors meanwhile.
      if (end == Record::End::kReturned)
        waiting.record->Results([&] { waiting.add_results(*waiting.record); });
      records.emplace_back(std::move(waiting.record), end);
      finished.push_back(std::move(waiting));
      return true;
    });
    watch.any = !watch.transfers.empty();
  }
  for (auto& [record, end] : records) Record::Finish(std::move(record), end);
}

}  // namespace

std::shared_ptr<Transfer> BeginTransfer(const OperatorInfo& info,
                                        c10::ArrayRef<const c10::IValue> arguments) noexcept try {
  auto transfer = std::make_shared<Transfer>();
  c10::intrusive_ptr<c10d::ProcessGroup> group;
  int64_t peer = -1;
  const auto& schema = info.handle.schema().arguments();
  for (size_t i = 0; i < arguments.size(); ++i) {
    const std::string& name = schema.at(i).name();
    if (name == "process_group") group = As<c10d::ProcessGroup>(arguments[i]);
    if (name == "root_rank" || name == "src" || name == "dst") peer = arguments[i].toInt();
    if (name == "async_op") transfer->asynchronous = arguments[i].toBool();
    ForEachTensor(arguments[i], [&](const at::Tensor& tensor) {
      transfer->device = tensor.device();
      if (info.parameters[i].written) transfer->received.push_back(tensor);
    });
  }
  if (group == nullptr || IsRecordingGraph(transfer->device)) return nullptr;

  Session& session = Session::Get();
  const std::vector<uint64_t> ranks = GlobalRanks(*group);
  probe_collective& collective = transfer->collective;
  collective.group = session.Intern(group->getGroupName());
  collective.ranks = session.Intern(RanksText(ranks));
  collective.peer = peer < 0 ? -1 : static_cast<int32_t>(ranks.at(peer));
  const std::string& op = info.handle.schema().name();
  std::array<int64_t, 3> channel = {collective.group, -1, -1};
  if (op.find("reduce_scatter") != op.npos && transfer->device.is_cpu()) {
    transfer->silent = {op == "c10d::reduce_scatter_" ? 0 : transfer->received.size()};
  }
  if (op == "c10d::send") channel = {collective.group, group->getRank(), peer};
  if (op.starts_with("c10d::recv")) channel = {collective.group, peer, group->getRank()};

  Watch& watch = TheWatch();
  const std::lock_guard lock(watch.mutex);
  if (std::exchange(watch.turn, session.turn()) != session.turn()) watch.counts.clear();
  collective.sequence = watch.counts[channel]++;
  const bool in_place = op.starts_with("c10d::allreduce") || op == "c10d::reduce_" ||
                        (op == "c10d::broadcast_" && peer == group->getRank());
  transfer->sends_buffers = in_place && std::ranges::none_of(watch.transfers, [&](auto& earlier) {
                              return Collide(*earlier, *transfer);
                            });
  return transfer;
} catch (const std::exception&) {
  return nullptr;
}

void LaunchTransfer(const std::shared_ptr<Transfer>& transfer,
                    c10::ArrayRef<c10::IValue> results) noexcept {
  if (Transfers* collected = CollectedTransfers()) collected->push_back(transfer);
  // There is nothing to read later, and watching a send would keep its tensor in device memory. In
  // a batch, NCCL and HCCL give a send no work that could say when it is done.
  transfer->complete = transfer->received.empty();
  if (transfer->complete) return;
  if (results.empty()) transfer->asynchronous = false;
  try {
    if (!results.empty()) transfer->work = As<c10d::Work>(results.back());
    // A device's future is complete from the start, and only orders streams.
    if (transfer->work != nullptr && transfer->device.is_cpu()) {
      transfer->future = transfer->work->getFuture();
    }
  } catch (const std::exception&) {
    transfer->future.reset();  // Not every kind of work has one.
  }
  if (transfer->work == nullptr || transfer->future != nullptr) transfer->silent.reset();
  Watch& watch = TheWatch();
  const std::lock_guard lock(watch.mutex);
  watch.transfers.push_back(transfer);
  watch.any = true;
}

bool SendsItsBuffers(const Transfer& transfer) { return transfer.sends_buffers; }

Transfers*& CollectedTransfers() {
  thread_local Transfers* collected = nullptr;
  return collected;
}

void FinishWhenComplete(Record::Pointer record, Transfers transfers,
                        std::function<void(Record&)> add_results) noexcept {
  if (record == nullptr) return;
  if (!transfers.empty()) record->set_collective(transfers.front()->collective);
  {
    Watch& watch = TheWatch();
    const std::lock_guard lock(watch.mutex);
    watch.records.push_back({std::move(record), std::move(transfers), std::move(add_results)});
  }
  Settle({}, kMaxWatched);
}

void PollTransfers(c10::ArrayRef<const c10::IValue> arguments) noexcept {
  if (TheWatch().any) Settle(arguments, kMaxWatched);
}

void GiveUpTransfers() noexcept {
  if (TheWatch().any) Settle({}, 0);
}

bool IsBeingReceived(const at::Tensor& tensor) {
  Watch& watch = TheWatch();
  // A sparse tensor throws if asked for its storage.
  if (!watch.any || !tensor.has_storage()) return false;
  const std::lock_guard lock(watch.mutex);
  return std::ranges::any_of(watch.transfers, [&](const auto& transfer) {
    return std::ranges::any_of(transfer->received,
                               [&](auto& t) { return t.has_storage() && t.is_alias_of(tensor); });
  });
}

const char* ReductionName(const c10::IValue& value) {
  static constexpr std::array kNames = {"RedOpType.SUM", "RedOpType.AVG",  "RedOpType.PRODUCT",
                                        "RedOpType.MIN", "RedOpType.MAX",  "RedOpType.BAND",
                                        "RedOpType.BOR", "RedOpType.BXOR", "RedOpType.PREMUL_SUM"};
  const auto reduction = As<c10d::ReduceOp>(value);
  return reduction != nullptr && reduction->op_ < kNames.size() ? kNames[reduction->op_] : nullptr;
}

}  // namespace probe::capture
