#include "server/worker/job_tensors.h"

#include <fcntl.h>
#include <unistd.h>

#include "absl/status/status_macros.h"
#include "common/net/channel.h"
#include "common/record/content.h"

namespace probe {

JobTensors::JobTensors(v1::ReplayService::Stub& stub, const v1::Job& job)
    : stub_(stub),
      job_(job),
      file_(job.places().empty() ? -1 : open(job.chunk_file().c_str(), O_RDONLY | O_CLOEXEC)) {
  for (const v1::Job::Place& place : job.places()) offsets_[place.digest()] = place.offset();
}

JobTensors::~JobTensors() {
  if (file_ >= 0) close(file_);
}

bool JobTensors::ReadPlaced(const v1::Content& content, char* out) {
  std::string_view digests = content.digests();
  for (uint64_t done = 0; done < content.size_bytes(); done += kChunkBytes) {
    const std::string_view digest = digests.substr(0, sizeof(Digest));
    digests.remove_prefix(digest.size());
    const auto offset = offsets_.find(digest);
    const auto size =
        static_cast<ssize_t>(std::min<uint64_t>(kChunkBytes, content.size_bytes() - done));
    if (offset == offsets_.end() || pread(file_, out + done, size, offset->second) != size ||
        View(DigestOf(out + done, size)) != digest) {
      return false;
    }
  }
  return true;
}

absl::Status JobTensors::Read(const v1::Content& content, char* out) {
  // Where that fails, the server has the bytes elsewhere, or says what is wrong.
  if (ReadPlaced(content, out)) return absl::OkStatus();
  const auto fetch = [&](std::string_view digests, auto take) -> absl::Status {
    v1::FetchChunksRequest request;
    request.set_run_id(job_.run_id());
    request.set_digests(digests);
    grpc::ClientContext context;
    const auto stream = stub_.FetchChunks(&context, request);
    absl::Status taken;
    for (v1::FetchChunksResponse response; stream->Read(&response);) {
      for (const v1::Chunk& chunk : response.chunks()) {
        if (taken.ok()) taken = take(std::string(chunk.data()));
      }
    }
    ABSL_RETURN_IF_ERROR(FromGrpc(stream->Finish()));
    return taken;
  };
  return AssembleContent(content, fetch, out);
}

}  // namespace probe
