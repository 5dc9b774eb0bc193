#include "client/transport/spool.h"

#include <unistd.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/transport/sink.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/record/limits.h"
#include "google/protobuf/arena.h"

namespace probe {
namespace {

constexpr int64_t kLargestPart = 16 << 20;
// The job needs the disk too, for its checkpoints. It is left this much, or a tenth if that is
// less.
constexpr uint64_t kSparedBytes = uint64_t{8} << 30;
// For a part's first line and end mark, and for the tally.
constexpr int64_t kSlackBytes = 4096;

}  // namespace

Spool::Spool(Options options, const Dictionary& dictionary)
    : options_(std::move(options)),
      dictionary_(dictionary),
      names_(options_.folder, options_.hello) {
  *hello_.mutable_hello() = options_.hello;
  hello_.mutable_hello()->set_relayed(true);
}

int64_t Spool::part_bytes() const { return std::min(kLargestPart, options_.max_bytes / 8); }

int64_t Spool::batch_bytes() const {
  return std::min(BatchBytesAmong(options_.hello.environment().world_size()), part_bytes());
}

absl::Status Spool::CheckRoom(int64_t bytes) const {
  if (bytes_ + bytes + kSlackBytes > options_.max_bytes) {
    return absl::ResourceExhaustedError(absl::StrCat(
        folder().string(), " has reached \"spool_bytes\", ", WithCommas(options_.max_bytes)));
  }
  std::error_code unknown;
  const std::filesystem::space_info disk = std::filesystem::space(folder(), unknown);
  if (!unknown && disk.available < bytes + std::min(kSparedBytes, disk.capacity / 10)) {
    return absl::ResourceExhaustedError("the disk of " + folder().string() + " is nearly full");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<StreamWriter>> Spool::Begin(
    const std::filesystem::path& path) const {
  ABSL_RETURN_IF_ERROR(MakeFolder(folder()));
  ABSL_ASSIGN_OR_RETURN(auto file, StreamWriter::Create(path));
  absl::Status begun = file->Append(hello_);
  if (begun.ok()) return file;
  unlink(path.c_str());
  return begun;
}

absl::Status Spool::Append(const SendQueue::Batch& entries) {
  ABSL_RETURN_IF_ERROR(CheckRoom(entries.bytes));  // Most refusals come before any work.
  google::protobuf::Arena arena;
  auto& request = *google::protobuf::Arena::Create<v1::UploadRequest>(&arena);
  Encode(entries, options_.on_missing_chunks, *request.mutable_batch());
  const bool opens = writer_ == nullptr;
  if (opens) defined_ = {};
  dictionary_.DefineUsed(defined_, *request.mutable_batch());
  ABSL_RETURN_IF_ERROR(
      CheckRoom(StreamWriter::SizeOf(request) + (opens ? StreamWriter::SizeOf(hello_) : 0)));

  const uint64_t first = entries.entries.front().position;
  const std::filesystem::path path = names_.Part(first, /*ready=*/false);
  if (opens) {
    ABSL_ASSIGN_OR_RETURN(writer_, Begin(path));
  }
  const Part::Frame frame{entries.entries.back().position, writer_->offset()};
  if (absl::Status written = writer_->Append(request); !written.ok()) {
    if (opens) writer_.reset(), unlink(path.c_str());
    return written;
  }
  absl::MutexLock lock(mu_);
  Part& part = opens ? parts_.emplace_back(Part{path, first}) : parts_.back();
  part.frames.push_back(frame);
  const int64_t size = open_bytes() + StreamWriter::SizeOf({});
  bytes_ += size - std::exchange(part.bytes, size);
  return absl::OkStatus();
}

void Spool::ClosePart() { writer_.reset(); }

absl::Status Spool::PublishPart() {
  const std::unique_ptr<StreamWriter> file = std::move(writer_);
  if (file == nullptr) return absl::OkStatus();
  Part part;
  {
    absl::MutexLock lock(mu_);
    part = std::move(parts_.back());
    parts_.pop_back();
  }
  const std::filesystem::path open =
      std::exchange(part.path, names_.Part(part.first_position, /*ready=*/true));
  if (absl::Status published = file->Publish(part.path); !published.ok()) {
    unlink(open.c_str());
    bytes_ -= part.bytes;
    return published;
  }
  absl::MutexLock lock(mu_);
  parts_.push_back(std::move(part));
  return absl::OkStatus();
}

absl::Status Spool::Read(uint64_t& position, v1::UploadRequest& batch) const {
  std::filesystem::path path;
  Part::Frame frame{};
  {
    absl::MutexLock lock(mu_);
    const auto part = std::ranges::upper_bound(
        parts_, position, {}, [](const Part& each) { return each.frames.back().last_position; });
    // It was acknowledged meanwhile.
    if (part == parts_.end()) return absl::OkStatus();
    path = part->path;
    frame = *std::ranges::upper_bound(part->frames, position, {}, &Part::Frame::last_position);
  }
  absl::StatusOr<StreamReader> reader = StreamReader::Open(path);
  absl::Status status = reader.status();
  if (status.ok()) {
    reader->Seek(frame.offset);
    const absl::StatusOr<bool> read = reader->Next(batch);
    status = read.status();
    if (read.ok() && !*read) status = absl::DataLossError(path.string() + " has been changed");
  }
  // Any other error, such as too many open files, may pass.
  if (status.ok() || IsDamage(status) || absl::IsNotFound(status)) position = frame.last_position;
  return status;
}

void Spool::RemoveUpTo(uint64_t position) {
  while (true) {
    std::filesystem::path path;
    {
      absl::MutexLock lock(mu_);
      if (parts_.empty() || parts_.front().frames.back().last_position > position) return;
      path = parts_.front().path;
      bytes_ -= parts_.front().bytes;
      parts_.pop_front();
      if (parts_.empty()) writer_.reset();
    }
    unlink(path.c_str());
  }
}

void Spool::ForgetTaken() {
  while (true) {
    std::filesystem::path path;
    uint64_t last = 0;
    {
      absl::MutexLock lock(mu_);
      if (std::ssize(parts_) == (writer_ == nullptr ? 0 : 1)) return;
      path = parts_.front().path;
      last = parts_.front().frames.back().last_position;
    }
    if (access(path.c_str(), F_OK) == 0 || errno != ENOENT) return;
    RemoveUpTo(last);
  }
}

absl::Status Spool::WriteTally(const SendQueue::Count& count, std::optional<uint64_t> goodbye) {
  if (tally_ == nullptr) {
    ABSL_ASSIGN_OR_RETURN(tally_, Begin(names_.Tally()));
    LockTally(tally_->descriptor());
    tally_offset_ = tally_->offset();
    tallied_.reset();
  }
  if (!goodbye && tallied_ == count.both()) return absl::OkStatus();
  v1::UploadRequest request;
  v1::Batch& batch = *request.mutable_batch();
  batch.set_earlier_calls(count.calls);
  batch.set_earlier_records(count.records);
  if (goodbye) {
    v1::Entry& entry = *batch.add_entries();
    entry.set_position(*goodbye);
    entry.set_goodbye(true);
  }
  // In place, which works on a disk that has filled since.
  tally_->Rewind(tally_offset_);
  ABSL_RETURN_IF_ERROR(tally_->Append(request));
  tallied_ = count.both();
  return absl::OkStatus();
}

absl::Status Spool::PublishTally(uint64_t position) {
  const std::unique_ptr<StreamWriter> file = std::move(tally_);
  return file->Publish(names_.Part(position, /*ready=*/true));
}

void Spool::RemoveTally() {
  if (tally_ != nullptr) unlink(names_.Tally().c_str());
  tally_.reset();
}

}  // namespace probe
