// Sends records to a server, as one attempt of one rank.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "cli/runs/connection.h"
#include "common/base/digest.h"
#include "probe/v1/ingest.grpc.pb.h"

namespace probe {

// Not thread-safe. After an error every method returns that error.
class Uploader {
 public:
  // What to do about the entries that the server holds from an earlier stream with this token.
  enum class Earlier {
    kRepeated,  // The caller adds the same again, and the server keeps each once.
    kFollowed,  // The caller adds only what comes after them.
  };

  // In a group it finds the right server. `hello` needs no version. Only an administrator may bring
  // verdicts.
  static absl::StatusOr<std::unique_ptr<Uploader>> Open(const Connection& server, v1::Hello hello,
                                                        Earlier earlier,
                                                        bool with_verdicts = false);
  ~Uploader();

  // Adds the chunks of `bytes` that this stream has not sent.
  absl::StatusOr<v1::Content> AddBytes(std::string_view bytes);
  absl::Status AddChunk(v1::Chunk chunk);
  // Returns the id of the innermost frame, which comes first; 0 if there is none.
  uint32_t AddStack(const std::vector<v1::Frame>& stack);
  // The calls have the text of their names, and are stored all together or not at all.
  absl::Status AddCalls(std::vector<v1::Call> calls);
  void AddGap(const v1::Gap& gap);
  void AddShortfall(const v1::Shortfall& shortfall) { *NewEntry().mutable_shortfall() = shortfall; }

  // In place of all those: sends a batch that has its own positions and definitions.
  absl::Status Forward(v1::UploadRequest& batch);

  // Sends what has gathered, without waiting for it to be stored.
  absl::Status Send();
  // Waits until everything is stored.
  absl::Status Sync();
  // Ends the stream, and waits until the server no longer counts the rank as connected.
  void Close();
  // Says goodbye, and then as Sync and Close.
  absl::Status Finish();

  const v1::UploadResponse& last_acknowledgement() const { return response_; }

 private:
  explicit Uploader(Connection server) : server_(std::move(server)) {}
  v1::Entry& NewEntry();
  void Intern(v1::Name& name);
  absl::Status SendIfFull();
  absl::Status Broken();

  const Connection server_;
  grpc::ClientContext context_;
  std::unique_ptr<grpc::ClientReaderWriter<v1::UploadRequest, v1::UploadResponse>> stream_;
  absl::Status status_;
  v1::UploadRequest request_;
  v1::UploadResponse response_;
  size_t gathered_bytes_ = 0;
  // Positions and ids are all drawn from it, so a stream that follows another repeats none.
  uint64_t counter_ = 0;
  uint64_t last_position_ = 0;
  absl::flat_hash_map<std::string, uint32_t> names_;
  absl::flat_hash_map<std::string, uint32_t> frames_;
  absl::flat_hash_set<Digest> chunks_;
};

}  // namespace probe
