#include "server/worker/chunk_cache.h"

#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/channel.h"
#include "common/content.h"

namespace probe {
namespace {

constexpr size_t kDigestBytes = sizeof(Digest);
constexpr size_t kEntryOverhead = 200;

std::string Key(uint32_t run, std::string_view digest) { return absl::StrCat(digest, run); }

}  // namespace

const std::string* ChunkCache::Find(uint32_t run, std::string_view digest) {
  const auto found = by_key_.find(Key(run, digest));
  if (found == by_key_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return &found->second->bytes;
}

absl::Status ChunkCache::Fetch(uint32_t run, std::string_view digests) {
  v1::FetchChunksRequest request;
  request.set_run_id(run);
  absl::flat_hash_set<std::string_view> asked;
  for (size_t at = 0; at < digests.size(); at += kDigestBytes) {
    const std::string_view digest = digests.substr(at, kDigestBytes);
    if (Find(run, digest) == nullptr && asked.insert(digest).second)
      request.mutable_digests()->append(digest);
  }
  if (asked.empty()) return absl::OkStatus();
  grpc::ClientContext context;
  const auto stream = stub_.FetchChunks(&context, request);
  for (v1::FetchChunksResponse response; stream->Read(&response);) {
    for (const v1::Chunk& chunk : response.chunks()) {
      entries_.push_front({Key(run, chunk.digest()), std::string(chunk.data())});
      by_key_[entries_.front().key] = entries_.begin();
      bytes_ += chunk.data().size() + kEntryOverhead;
    }
    for (; bytes_ > max_bytes_; entries_.pop_back()) {
      bytes_ -= entries_.back().bytes.size() + kEntryOverhead;
      by_key_.erase(entries_.back().key);
    }
  }
  return FromGrpc(stream->Finish());
}

void ChunkCache::Prefetch(const v1::WorkResponse& jobs) {
  absl::flat_hash_map<uint32_t, std::string> digests;
  size_t bytes = 0;
  for (const v1::Job& job : jobs.jobs()) {
    for (const v1::Tensor& tensor : job.call().tensors()) {
      const v1::Content& content = tensor.content();
      if (content.digests().size() != kDigestBytes || bytes > max_bytes_ / 4) continue;
      bytes += content.size_bytes();
      digests[job.run_id()] += content.digests();
    }
  }
  for (const auto& [run, wanted] : digests) Fetch(run, wanted).IgnoreError();
}

absl::Status ChunkCache::Read(uint32_t run, const v1::Content& content, char* out) {
  // A quarter of the cache at a time, so that nothing is evicted between its fetch and its use.
  const size_t group = std::max<size_t>(1, max_bytes_ / 4 / kChunkBytes) * kDigestBytes;
  const auto source = [&](std::string_view digests, auto take) -> absl::Status {
    for (size_t at = 0; at < digests.size(); at += kDigestBytes) {
      if (at % group == 0) ABSL_RETURN_IF_ERROR(Fetch(run, digests.substr(at, group)));
      const std::string* chunk = Find(run, digests.substr(at, kDigestBytes));
      if (chunk == nullptr) return absl::DataLossError("the server left out part of a tensor");
      ABSL_RETURN_IF_ERROR(take(*chunk));
    }
    return absl::OkStatus();
  };
  return AssembleContent(content, source, out);
}

}  // namespace probe
