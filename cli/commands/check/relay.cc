#include "cli/commands/check/relay.h"

#include "absl/status/status_macros.h"
#include "common/net/channel.h"
#include "common/net/tls.h"
#include "common/record/record.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"

namespace probe {

absl::StatusOr<std::unique_ptr<Relay>> Relay::Start(const std::string& tls_path,
                                                    std::function<void(v1::Chunk)> pass_on) {
  ABSL_ASSIGN_OR_RETURN(const TlsFiles files, LoadTlsFiles(tls_path, TlsSide::kServer));
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_key_cert_pairs.push_back({files.key, files.certificate});
  tls.pem_root_certs = files.authority;
  std::unique_ptr<Relay> self(new Relay(std::move(pass_on)));
  self->server_ =
      grpc::ServerBuilder()
          .AddListeningPort("127.0.0.1:0", grpc::SslServerCredentials(tls), &self->port_)
          .SetMaxReceiveMessageSize(kMaxMessageBytes)
          .AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0)
          .RegisterService(self.get())
          .BuildAndStart();
  if (self->server_ == nullptr) return absl::UnavailableError("cannot listen on 127.0.0.1");
  return self;
}

Relay::~Relay() {
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now());
}

Relay::Received Relay::Take(const std::string& client) {
  absl::MutexLock lock(mu_);
  Received& received = clients_[client].received;
  return {received.environment, std::exchange(received.calls, {}),
          std::exchange(received.gaps, {})};
}

uint64_t Relay::Keep(const v1::Hello& hello, v1::Batch& batch) {
  for (v1::Entry& entry : *batch.mutable_entries()) {
    if (entry.has_chunk()) pass_on_(std::move(*entry.mutable_chunk()));
  }
  absl::MutexLock lock(mu_);
  Client& client = clients_[hello.run()];
  client.received.environment = hello.environment();
  for (const v1::Name& name : batch.dictionary().names()) client.names[name.id()] = name.text();
  for (v1::Entry& entry : *batch.mutable_entries()) {
    if (entry.position() <= client.position) continue;
    client.position = entry.position();
    if (entry.has_gap()) client.received.gaps.push_back(entry.gap());
    if (!entry.has_call() || !GetsVerdict(entry.call())) continue;
    ForEachName(client.received.calls.emplace_back(std::move(*entry.mutable_call())),
                [&](v1::Name& name) { name.set_text(client.names[name.id()]); });
  }
  return client.position;
}

grpc::Status Relay::Upload(
    grpc::ServerContext*, grpc::ServerReaderWriter<v1::UploadResponse, v1::UploadRequest>* stream) {
  v1::Hello hello;
  for (v1::UploadRequest request; stream->Read(&request);) {
    const bool greeting = request.has_hello();
    if (greeting) hello = request.hello();
    v1::UploadResponse response;
    response.set_durable_position(Keep(hello, *request.mutable_batch()));
    if (greeting || request.batch().acknowledge()) stream->Write(response);
  }
  return grpc::Status::OK;
}

}  // namespace probe
