#include "client/transport/local_sink.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "client/transport/flat_call.h"
#include "common/base/text.h"
#include "common/record/record.h"

namespace probe {
namespace {

std::string SourceOf(const std::vector<v1::Frame>& stack) {
  const auto own = std::ranges::find(stack, false, &v1::Frame::library);
  return own == stack.end() ? "" : absl::StrCat(own->file().text(), ":", own->line());
}

}  // namespace

void LocalSink::AddChunk(const SendQueue::Entry& chunk) {
  // A copy, since one call's tensors may be larger than the whole queue.
  auto bytes = std::make_shared<const std::string>(chunk.bytes.get(), chunk.size);
  absl::MutexLock lock(mu_);
  if (!receiver_) return;
  if (Chunk& held = chunks_[chunk.digest]; held.uses++ == 0) held.bytes = std::move(bytes);
}

void LocalSink::AddCall(const probe_call& call) {
  std::vector<uint64_t> aligned(FlatSize(call) / sizeof(uint64_t) + 1);
  char* flat = reinterpret_cast<char*>(aligned.data());
  Flatten(call, flat);
  v1::Call encoded;
  EncodeFlatCall(flat, encoded);
  Waiting waiting;
  if (ValidateCall(encoded).ok()) {
    ForEachName(encoded,
                [this](v1::Name& name) { name.set_text(ValidUtf8(dictionary_.Text(name.id()))); });
    waiting.call = encoded.SerializeAsString();
    waiting.source = SourceOf(dictionary_.Stack(call.frame));
  } else {
    waiting.gap = v1::Gap::REASON_CAPTURE_ERROR;
  }
  absl::MutexLock lock(mu_);
  AllDigests(flat, [&](const Digest& digest) {
    mu_.AssertHeld();
    if (const auto found = chunks_.find(digest); found != chunks_.end()) {
      waiting.chunks.emplace_back(digest, found->second.bytes);
      if (--found->second.uses == 0) chunks_.erase(found);
    }
    return true;
  });
  if (receiver_ && GetsVerdict(encoded)) waiting_.push_back(std::move(waiting));
}

void LocalSink::CountUses(const probe_call& call, int uses) {
  absl::MutexLock lock(mu_);
  AllDigests(reinterpret_cast<const char*>(&call), [&](const Digest& digest) {
    mu_.AssertHeld();
    const auto found = chunks_.find(digest);
    if (found != chunks_.end() && (found->second.uses += uses) <= 0) chunks_.erase(found);
    return true;
  });
}

void LocalSink::AddGap(v1::Gap::Reason reason) {
  absl::MutexLock lock(mu_);
  if (receiver_) waiting_.push_back({.gap = reason});
}

void LocalSink::Attach(const probe_receiver& receiver) {
  absl::MutexLock lock(mu_);
  receiver_ = receiver;
}

void LocalSink::Deliver() {
  while (true) {
    Waiting next;
    probe_receiver receiver;
    {
      absl::MutexLock lock(mu_);
      if (waiting_.empty() || !receiver_) return;
      next = std::move(waiting_.front());
      waiting_.pop_front();
      receiver = *receiver_;
      ++delivering_;
    }
    const absl::Cleanup done = [this] {
      absl::MutexLock lock(mu_);
      --delivering_;
    };
    std::vector<probe_chunk> chunks;
    chunks.reserve(next.chunks.size());
    for (const auto& [digest, bytes] : next.chunks) {
      static_assert(sizeof digest == PROBE_DIGEST_BYTES);
      chunks.push_back({digest.data(), bytes->data(), bytes->size()});
    }
    const probe_delivery delivery{next.gap,      next.call.data(), next.call.size(),
                                  chunks.data(), chunks.size(),    next.source.c_str()};
    receiver.take(receiver.context, &delivery);
  }
}

void LocalSink::Detach() {
  Deliver();
  absl::MutexLock lock(mu_);
  receiver_.reset();
  waiting_.clear();
  chunks_ = {};
  mu_.Await(absl::Condition(+[](int* delivering) { return *delivering == 0; }, &delivering_));
}

}  // namespace probe
