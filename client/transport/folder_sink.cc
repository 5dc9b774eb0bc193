#include "client/transport/folder_sink.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/transport/flat_call.h"
#include "common/base/text.h"
#include "common/record/record.h"
#include "google/protobuf/arena.h"

namespace probe {
namespace {

using Kind = SendQueue::Entry::Kind;

constexpr int64_t kReadBytes = int64_t{256} << 10;
constexpr absl::Duration kBatchDelay = absl::Milliseconds(50);
// A job that is killed within a long step still leaves most of its records.
constexpr absl::Duration kLeastFlushInterval = absl::Seconds(5);
// A chunk whose call has not come after this many flushes belongs to one that was given up.
constexpr uint64_t kFlushesToKeep = 4;

}  // namespace

FolderSink::FolderSink(Options options, SendQueue& queue, const Dictionary& dictionary)
    : options_(std::move(options)),
      queue_(queue),
      dictionary_(dictionary),
      writer_({.root = options_.root,
               .rank = options_.hello.rank(),
               .environment = options_.hello.environment(),
               .read_stack = [&dictionary](uint32_t frame) { return dictionary.Stack(frame); },
               .on_set_aside =
                   [this](const std::filesystem::path& folder) {
                     options_.report("moved an earlier job's dump to " + folder.string());
                   }}),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

std::string FolderSink::Describe(const SendQueue::Totals& totals) const {
  const uint64_t lost = totals.lost.both() + totals.waiting.both() + failed_calls_;
  const std::string why = problem();
  if (lost == 0 && why.empty()) return "wrote its dump under " + options_.root.string();
  return absl::StrCat("its dump under ", options_.root.string(), " is INCOMPLETE",
                      lost == 0 ? "" : absl::StrCat("; ", Counted(lost, "record"), " LOST"),
                      why.empty() ? "" : ": ", why);
}

void FolderSink::Note(const absl::Status& status) {
  if (status.ok() || !problem().empty()) return;
  problem_.Exchange(std::string(status.message()));
  options_.report(problem() + " (training goes on, and probe writes what it can)");
}

void FolderSink::Run(const std::stop_token& stop) {
  if (options_.claims_at_once) Note(Catching([this] { return writer_.Claim(); }));
  absl::Time next_flush = absl::Now() + kLeastFlushInterval;
  for (uint64_t position = 0; !stop.stop_requested();) {
    try {
      for (const SendQueue::Entry& entry : queue_.Read(position, kReadBytes, kBatchDelay).entries) {
        position = entry.position;
        Note(Take(entry));
        if (entry.kind == Kind::kWriteFiles) next_flush = absl::Now() + kLeastFlushInterval;
      }
      if (const absl::Time now = absl::Now(); now > next_flush) {
        Note(writer_.Flush());
        next_flush = now + kLeastFlushInterval + 20 * (absl::Now() - now);
      }
    } catch (const std::exception& error) {
      Note(absl::InternalError(error.what()));
    }
    queue_.Acknowledge(position);
  }
}

absl::Status FolderSink::Take(const SendQueue::Entry& entry) {
  if (entry.kind == Kind::kChunk) {
    // A copy, since one call's tensors may be larger than the whole queue.
    Chunk& chunk = chunks_[View(entry.digest)];
    if (chunk.uses++ == 0) chunk.bytes.assign(entry.bytes.get(), entry.size);
    chunk.flush = flushes_;
    return absl::OkStatus();
  }
  if (entry.kind == Kind::kWriteFiles) {
    ++flushes_;
    absl::erase_if(chunks_, [&](auto& c) { return c.second.flush + kFlushesToKeep < flushes_; });
    return writer_.Flush();
  }
  if (entry.kind == Kind::kOpenStep) return writer_.Open(entry.step);
  google::protobuf::Arena arena;
  auto& encoded = *google::protobuf::Arena::Create<v1::Entry>(&arena);
  Encode(entry, encoded);
  if (encoded.has_gap()) return writer_.Add(encoded.gap());
  if (encoded.has_call()) return Write(entry, *encoded.mutable_call());
  if (encoded.has_shortfall()) shortfall_ = encoded.shortfall();
  return encoded.goodbye() ? writer_.Finish(shortfall_) : absl::OkStatus();
}

absl::Status FolderSink::Write(const SendQueue::Entry& entry, v1::Call& call) {
  ForEachName(call,
              [this](v1::Name& name) { name.set_text(ValidUtf8(dictionary_.Text(name.id()))); });
  absl::Status status = writer_.Add(
      call,
      [this](std::string_view digests, absl::FunctionRef<absl::Status(std::string_view)> take) {
        for (; !digests.empty(); digests.remove_prefix(sizeof(Digest))) {
          const auto found = chunks_.find(digests.substr(0, sizeof(Digest)));
          if (found == chunks_.end()) return absl::DataLossError("a tensor was taken steps ago");
          if (absl::Status taken = take(found->second.bytes); !taken.ok()) return taken;
        }
        return absl::OkStatus();
      });
  AllDigests(entry.bytes.get(), [this](const Digest& digest) {
    const auto found = chunks_.find(View(digest));
    if (found != chunks_.end() && --found->second.uses == 0) chunks_.erase(found);
    return true;
  });
  if (!status.ok()) ++failed_calls_;
  return status;
}

}  // namespace probe
