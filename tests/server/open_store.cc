#include "tests/server/open_store.h"

#include "absl/status/status_macros.h"
#include "common/base/text.h"
#include "common/record/content.h"
#include "common/record/verdict.h"
#include "server/admin/store_check.h"
#include "tests/support.h"

namespace probe {

OpenStore::OpenStore(std::unique_ptr<Database> opened, const StoreLimits& limits)
    : database(std::move(opened)),
      writer(StoreWriter::Create(*database, reader, 0, limits.disk).value()),
      housekeeper(parts(), limits) {}

void OpenStore::Judge() {
  while (true) {
    std::vector<Scheduler::Lease> leases = scheduler.Take(absl::ZeroDuration()).value();
    if (leases.empty()) return;
    for (Scheduler::Lease& lease : leases) {
      v1::Verdict& verdict = *lease.answer.mutable_verdict();
      if (const absl::Status read = Tensor(lease.task.key).status(); !read.ok()) {
        verdict = Skipped(absl::IsDataLoss(read) ? v1::SKIP_DAMAGED : v1::SKIP_NO_DATA, "unread");
        continue;
      }
      verdict.set_outcome(FromWord<v1::Outcome>(lease.pending.op()).value_or(v1::OUTCOME_SKIP));
      verdict.add_outputs();
    }
    ASSERT_THAT(scheduler.Complete(std::move(leases)), IsOk());
  }
}

absl::StatusOr<std::string> OpenStore::Tensor(const CallKey& key) const {
  ABSL_ASSIGN_OR_RETURN(const v1::Call call, reader.Call(key));
  std::string bytes;
  if (call.tensors().empty()) return bytes;
  ABSL_RETURN_IF_ERROR(reader.ReadChunks(key.attempt.run, call.tensors(0).content().digests(),
                                         [&](StoreReader::Chunks& chunks) {
                                           for (const v1::Chunk& chunk : chunks)
                                             bytes += std::string(chunk.data());
                                           return true;
                                         }));
  return bytes;
}

std::vector<std::string> OpenStore::Damage() const {
  const v1::CheckStoreResponse report = CheckStore(*database, [] { return false; }).value();
  std::vector<std::string> kinds;
  for (const auto& damage : report.damage()) kinds.push_back(damage.kind());
  return kinds;
}

std::vector<std::string> OpenStore::Runs() const {
  const std::vector<stored::Run> runs = reader.Runs("", SIZE_MAX).value();
  std::vector<std::string> names(runs.size());
  std::ranges::transform(runs, names.begin(), &stored::Run::name);
  return names;
}

std::string NoiseOf(uint64_t seed, size_t size) {
  std::mt19937_64 random(seed);
  std::vector<uint64_t> words(size / 8 + 1);
  std::ranges::generate(words, std::ref(random));
  return {reinterpret_cast<const char*>(words.data()), size};
}

TestRank::TestRank(OpenStore& store, const std::string& run, uint32_t rank, bool forgets) {
  hello_.set_run(run);
  hello_.set_rank(rank);
  hello_.set_token(NoiseOf(rank, 16));
  hello_.set_forgets_chunks(forgets);
  EXPECT_THAT(Connect(store), IsOk());
}

absl::Status TestRank::Connect(OpenStore& store) {
  upload_.reset();
  sent_.clear();
  ABSL_ASSIGN_OR_RETURN(upload_, Upload::Open(store.destination, hello_, Verdicts::kRefused));
  ABSL_ASSIGN_OR_RETURN(const stored::Run run, store.reader.FindRun(hello_.run()));
  key_ = {run.id(), hello_.rank(), 0};
  return Acknowledge().status();
}

absl::StatusOr<CallKey> TestRank::Send(const std::string& op, const std::string& tensor,
                                       uint64_t step) {
  Received received;
  v1::Batch& batch = *received.request->mutable_batch();
  const auto add_entry = [&]() -> v1::Entry& {
    v1::Entry& entry = *batch.add_entries();
    entry.set_position(++position_);
    return entry;
  };
  const v1::Content content = SplitContent(tensor, [&](v1::Chunk chunk) {
    if (sent_.insert(chunk.digest()).second) *add_entry().mutable_chunk() = std::move(chunk);
  });
  v1::Name& name = *batch.mutable_dictionary()->add_names();
  name.set_id(names_.emplace(op, names_.size() + 1).first->second);
  name.set_text(op);
  v1::Call& call = *add_entry().mutable_call();
  call.set_sequence(sequences_[position_] = ++sequence_);
  call.set_step(step);
  if (communicates_) call.mutable_collective();
  call.mutable_op()->mutable_name()->set_id(name.id());
  if (!tensor.empty()) {
    v1::Tensor& described = *call.add_tensors();
    described.set_dtype(v1::DTYPE_UINT8);
    described.add_shape(std::ssize(tensor));
    described.add_strides(1);
    *described.mutable_content() = content;
  }
  ABSL_RETURN_IF_ERROR(upload_->Take(std::move(received)));
  return CallKey{key_, sequence_};
}

absl::StatusOr<uint64_t> TestRank::Acknowledge() {
  ABSL_ASSIGN_OR_RETURN(const v1::UploadResponse response, upload_->Acknowledge());
  if (response.forget_chunks() && hello_.forgets_chunks()) {
    ++times_told_to_forget_;
    sent_.clear();
  }
  return std::prev(sequences_.upper_bound(response.durable_position()))->second;
}

void TestRank::Finish() {
  Received received;
  v1::Entry& entry = *received.request->mutable_batch()->add_entries();
  entry.set_position(++position_);
  entry.set_goodbye(true);
  EXPECT_THAT(upload_->Take(std::move(received)), IsOk());
  EXPECT_THAT(Acknowledge(), IsOk());
  Disconnect();
}

}  // namespace probe
