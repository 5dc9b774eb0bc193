// Reads an attempt back as the stream that would upload it, in messages of about 2 MiB.
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "common/base/digest.h"
#include "common/base/token.h"
#include "common/record/monitoring.h"
#include "common/record/record.h"
#include "server/shard/handlers.h"
#include "server/store/chunk_file.h"

namespace probe::shard {
namespace {

constexpr size_t kBatchBytes = 2 << 20;
constexpr size_t kCallsOfAScan = 1000;
// Beyond this many, chunks are forgotten and may be repeated, which bounds the memory.
constexpr size_t kRememberedChunks = 2'000'000;

class Exporter {
 public:
  Exporter(const StoreReader& reader, const stored::Run& run, const AttemptKey& key,
           Reply<v1::UploadRequest> reply)
      : reader_(reader),
        run_(run),
        key_(key),
        reply_(reply),
        file_(reader.database(), run.id(), reader.on_damage()) {}

  absl::Status Export(const v1::Attempt& attempt) {
    v1::Hello& hello = *request_.mutable_hello();
    hello.set_protocol_version(kProtocolVersion);
    hello.set_run(run_.name());
    hello.set_rank(key_.rank);
    hello.set_attempt(key_.attempt);
    // Positions differ from those of the upload, and of any other export.
    ABSL_ASSIGN_OR_RETURN(*hello.mutable_token(), NewToken());
    *hello.mutable_environment() = attempt.environment();
    hello.set_started_unix_seconds(attempt.started_unix_seconds());
    hello.set_relayed(true);
    if (run_.has_policy()) *hello.mutable_policy() = run_.policy();
    ABSL_RETURN_IF_ERROR(Send());
    ABSL_RETURN_IF_ERROR(AddCalls(keys::Calls(key_)));
    ABSL_RETURN_IF_ERROR(AddCalls(keys::Monitoring(key_)));
    for (const v1::Gap& gap : attempt.gaps()) *NewEntry().mutable_gap() = gap;
    if (attempt.has_coverage()) *NewEntry().mutable_coverage() = attempt.coverage();
    if (attempt.has_shortfall()) *NewEntry().mutable_shortfall() = attempt.shortfall();
    if (attempt.finished()) NewEntry().set_goodbye(true);
    return request_.has_batch() ? Send() : absl::OkStatus();
  }

 private:
  // A scan for each page, so that a slow reader does not pin the store's files.
  absl::Status AddCalls(const std::string& prefix) {
    std::string next;
    for (bool more = true; more;) {
      std::vector<v1::Call> calls;
      size_t bytes = 0;
      more = false;
      const auto visit = [&](std::string_view at, std::string_view value) -> absl::StatusOr<bool> {
        ABSL_RETURN_IF_ERROR(ParseStored(value, calls.emplace_back()));
        next = std::string(at) + '\0';
        bytes += value.size();
        more = calls.size() == kCallsOfAScan || bytes >= kBatchBytes;
        return !more;
      };
      ABSL_RETURN_IF_ERROR(reader_.database().Scan(prefix, std::string(next), visit));
      for (v1::Call& call : calls) ABSL_RETURN_IF_ERROR(AddCall(call));
    }
    // A run that was deleted meanwhile must not pass for a short one.
    return reader_.RunWithId(run_.id()).status();
  }

  absl::Status AddCall(v1::Call& call) {
    for (const v1::Tensor& tensor : call.tensors()) {
      ABSL_RETURN_IF_ERROR(AddChunks(tensor.content().digests()));
    }
    ABSL_RETURN_IF_ERROR(reader_.Resolve(key_, call));
    ForEachName(call, [this](v1::Name& name) { Define(name); });
    for (uint32_t id = call.frame(); id != 0 && frames_.insert(id).second;) {
      ABSL_ASSIGN_OR_RETURN(v1::Frame frame, reader_.Frame(key_, id));
      ForEachName(frame, [this](v1::Name& name) { Define(name); });
      id = frame.caller();
      *request_.mutable_batch()->mutable_dictionary()->add_frames() = std::move(frame);
    }
    v1::Entry& entry = NewEntry();
    if (GetsVerdict(call)) {
      ABSL_ASSIGN_OR_RETURN(v1::Verdict verdict, reader_.Verdict({key_, call.sequence()}));
      if (verdict.outcome() != v1::OUTCOME_PENDING) *entry.mutable_verdict() = std::move(verdict);
    }
    *entry.mutable_call() = std::move(call);
    return Gathered(entry.ByteSizeLong());
  }

  absl::Status AddChunks(std::string_view digests) {
    for (Digest digest; digests.copy(digest.data(), digest.size()) == digest.size();
         digests.remove_prefix(digest.size())) {
      if (chunks_.size() == kRememberedChunks) chunks_.clear();
      if (!chunks_.insert(digest).second) continue;
      absl::StatusOr<absl::Cord> data = file_.Read(View(digest));
      if (absl::IsNotFound(data.status())) continue;
      ABSL_RETURN_IF_ERROR(data.status());
      v1::Chunk& chunk = *NewEntry().mutable_chunk();
      chunk.set_digest(View(digest));
      chunk.set_data(*data);
      ABSL_RETURN_IF_ERROR(Gathered(data->size()));
    }
    return absl::OkStatus();
  }

  // Moves the name's text to the dictionary.
  void Define(v1::Name& name) {
    if (names_.insert(name.id()).second) {
      *request_.mutable_batch()->mutable_dictionary()->add_names() = name;
      bytes_ += name.text().size();
    }
    name.clear_text();
  }

  v1::Entry& NewEntry() {
    v1::Entry& entry = *request_.mutable_batch()->add_entries();
    entry.set_position(++position_);
    return entry;
  }

  absl::Status Gathered(size_t bytes) {
    bytes_ += bytes;
    return bytes_ < kBatchBytes ? absl::OkStatus() : Send();
  }

  absl::Status Send() {
    ABSL_RETURN_IF_ERROR(probe::Send(reply_, request_));
    request_.Clear();
    bytes_ = 0;
    return absl::OkStatus();
  }

  const StoreReader& reader_;
  const stored::Run& run_;
  const AttemptKey key_;
  const Reply<v1::UploadRequest> reply_;
  ChunkReader file_;
  v1::UploadRequest request_;
  size_t bytes_ = 0;
  uint64_t position_ = 0;
  // Each attempt brings all its chunks, since the next server may thin one before the next has
  // come.
  absl::flat_hash_set<Digest> chunks_;
  absl::flat_hash_set<uint32_t> names_;
  absl::flat_hash_set<uint32_t> frames_;
};

}  // namespace

absl::Status ExportAttempt(Context& context, const v1::ExportAttemptRequest& request,
                           Reply<v1::UploadRequest> reply) {
  const AttemptKey key{context.run.id(), request.rank(), request.attempt()};
  ABSL_ASSIGN_OR_RETURN(const stored::Attempt record, context.reader.Attempt(key));
  return Exporter(context.reader, context.run, key, reply).Export(record.attempt());
}

}  // namespace probe::shard
