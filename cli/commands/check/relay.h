// Takes what capture sends from the processes that run a dump's APIs, so that the calls can be
// given the names of the dump's records before they are stored.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/server.h"
#include "probe/v1/ingest.grpc.pb.h"

namespace probe {

// An ingest service on loopback. It tells its clients apart by the name of their run. Thread-safe.
class Relay final : public v1::IngestService::Service {
 public:
  // What one client has sent.
  struct Received {
    v1::Environment environment;
    // Those that get verdicts, with the text of their names.
    std::vector<v1::Call> calls;
    std::vector<v1::Gap> gaps;
  };

  // `pass_on` gets each chunk, from any thread, before it is acknowledged.
  static absl::StatusOr<std::unique_ptr<Relay>> Start(const std::string& tls_path,
                                                      std::function<void(v1::Chunk)> pass_on);
  ~Relay() override;

  int port() const { return port_; }

  // Removes all that has been acknowledged to that client.
  Received Take(const std::string& client) ABSL_LOCKS_EXCLUDED(mu_);

  grpc::Status Upload(
      grpc::ServerContext* context,
      grpc::ServerReaderWriter<v1::UploadResponse, v1::UploadRequest>* stream) override;

 private:
  struct Client {
    Received received;
    absl::flat_hash_map<uint32_t, std::string> names;
    uint64_t position = 0;
  };

  explicit Relay(std::function<void(v1::Chunk)> pass_on) : pass_on_(std::move(pass_on)) {}
  // Returns the position to acknowledge.
  uint64_t Keep(const v1::Hello& hello, v1::Batch& batch) ABSL_LOCKS_EXCLUDED(mu_);

  const std::function<void(v1::Chunk)> pass_on_;
  int port_ = 0;
  absl::Mutex mu_;
  absl::flat_hash_map<std::string, Client> clients_ ABSL_GUARDED_BY(mu_);
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace probe
