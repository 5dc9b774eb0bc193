// Stands in for training processes and readers, so that the server can be measured alone.
//
//   send   uploads made-up calls of aten::clone, and prints the seconds until all were acknowledged
//          or, with --each-rank, a line of JSON for each rank as it ends
//   sink   is a bare gRPC server that acknowledges uploads and discards them; it prints its port
//   query  prints the seconds that an empty RPC, a summary and a page of failures take

#include <bit>
#include <cmath>
#include <cstring>
#include <deque>
#include <random>
#include <thread>

#include <CLI/CLI.hpp>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/net/channel.h"
#include "common/net/tls.h"
#include "common/record/content.h"
#include "common/record/limits.h"
#include "common/record/record.h"
#include "grpcpp/grpcpp.h"
#include "probe/v1/ingest.grpc.pb.h"
#include "probe/v1/query.grpc.pb.h"

namespace probe {
namespace {

// As the real client's.
constexpr size_t kBytesBetweenAcknowledgements = 64 << 20;
constexpr absl::Duration kHeartbeat = absl::Seconds(1);

struct Flags {
  Endpoint endpoint;
  std::string run;
  uint32_t ranks = 1;
  uint64_t calls = 1;        // Of each rank.
  int64_t tensor_bytes = 0;  // 0: statistics only.
  uint64_t wrong_every = 0;
  uint64_t step_calls = 5000;
  int rounds = 1;
  bool each_rank = false;
};

// The tensors of one rank. Every chunk is distinct: a serial number, then the same random floats.
class Tensors {
 public:
  Tensors(const Flags& flags, uint32_t rank) : size_(flags.tensor_bytes) {
    std::mt19937 random(rank);
    std::vector<float> values(kChunkBytes / sizeof(float));
    for (float& x : values) x = std::normal_distribution<float>()(random);
    std::string bytes(reinterpret_cast<const char*>(values.data()), kChunkBytes);
    body_ = bytes;
    // Ahead of time, so that the sender does nothing but send.
    for (uint64_t chunk = 0; chunk < flags.calls * chunks(); ++chunk) {
      const float serial = Serial(chunk);
      std::memcpy(bytes.data(), &serial, sizeof serial);
      digests_ += View(DigestOf(bytes.data(), SizeOf(chunk)));
    }
  }

  uint64_t chunks() const {
    return size_ <= kInlineBytes ? 0 : ReferenceBytes(size_) / sizeof(Digest);
  }

  std::string_view ReferenceOf(uint64_t call) const {
    if (chunks() == 0) return std::string_view(body_).substr(0, size_);
    return std::string_view(digests_).substr(call * ReferenceBytes(size_), ReferenceBytes(size_));
  }

  void Fill(uint64_t chunk, v1::Chunk& out) const {
    const float serial = Serial(chunk);
    absl::Cord data(std::string_view(reinterpret_cast<const char*>(&serial), sizeof serial));
    data.Append(absl::MakeCordFromExternal(
        std::string_view(body_).substr(sizeof serial, SizeOf(chunk) - sizeof serial), [] {}));
    out.set_digest(digests_.substr(chunk * sizeof(Digest), sizeof(Digest)));
    out.set_data(data);
  }

 private:
  static float Serial(uint64_t chunk) {
    return std::bit_cast<float>(static_cast<uint32_t>(0x3f800000 + chunk));
  }
  size_t SizeOf(uint64_t chunk) const {
    return std::min<size_t>(kChunkBytes, size_ - chunk % chunks() * kChunkBytes);
  }

  const int64_t size_;
  std::string body_;
  std::string digests_;
};

enum Names : uint32_t { kOp = 1, kApi, kModule, kSelf, kCpu, kFile };

v1::Dictionary Definitions() {
  v1::Dictionary dictionary;
  for (const char* text :
       {"aten::clone", "Tensor.clone", "blocks.0.Block", "self", "cpu", "train.py"}) {
    v1::Name& name = *dictionary.add_names();
    name.set_id(dictionary.names_size());
    name.set_text(text);
  }
  v1::Frame& frame = *dictionary.add_frames();
  frame.set_id(1);
  frame.mutable_file()->set_id(kFile);
  return dictionary;
}

void Describe(const Flags& flags, const Tensors& tensors, uint64_t number, v1::Call& call) {
  call.set_kind(v1::Call::KIND_OPERATOR);
  call.set_sequence(number + 1);
  call.set_step(number / flags.step_calls);
  call.set_phase(v1::PHASE_FORWARD);
  call.set_frame(1);
  for (const auto& [label, name] :
       {std::pair(call.mutable_op(), kOp), std::pair(call.mutable_api(), kApi),
        std::pair(call.mutable_module(), kModule)}) {
    label->mutable_name()->set_id(name);
    label->set_index(number % flags.step_calls);
  }
  const bool wrong = flags.wrong_every > 0 && (number + 1) % flags.wrong_every == 0;
  for (const uint32_t storage : {1, 2}) {
    v1::Tensor& tensor = *call.add_tensors();
    tensor.set_dtype(v1::DTYPE_FLOAT32);
    tensor.add_shape(wrong || flags.tensor_bytes == 0 ? 1 : flags.tensor_bytes / 4);
    tensor.add_strides(1);
    tensor.set_storage(storage);
    tensor.mutable_device()->set_id(kCpu);
    v1::Statistics& statistics = *tensor.mutable_statistics();
    const double value = std::sqrt(static_cast<double>(number));
    statistics.set_min(-value);
    statistics.set_max(value / 3);
    statistics.set_sum(value / 7);
    statistics.set_sum_of_squares(value * 11);
    if (wrong) {
      SetContent(4, storage == 1 ? "1234" : "4321", *tensor.mutable_content());
    } else if (flags.tensor_bytes > 0) {
      SetContent(flags.tensor_bytes, tensors.ReferenceOf(number), *tensor.mutable_content());
    }
  }
  v1::Argument& self = *call.add_arguments();
  self.mutable_name()->set_id(kSelf);
  self.mutable_value()->set_tensor(0);
  call.add_results()->set_tensor(1);
}

// One rank's stream.
class Uploader {
 public:
  Uploader(const Flags& flags, uint32_t rank, const std::shared_ptr<grpc::Channel>& channel)
      : flags_(flags),
        tensors_(flags, rank),
        stream_(v1::IngestService::NewStub(channel)->Upload(&context_)) {
    v1::Hello& hello = *request_.mutable_hello();
    hello.set_protocol_version(kProtocolVersion);
    hello.set_run(flags.run);
    hello.set_rank(rank);
    hello.set_token(std::string(16, 't'));
    v1::UploadResponse welcome;
    if (stream_->Write(request_)) stream_->Read(&welcome);
    *request_.mutable_batch()->mutable_dictionary() = Definitions();
  }

  absl::Status Run() {
    std::jthread reader([this] {
      absl::Time answered = absl::Now();
      for (v1::UploadResponse ack; stream_->Read(&ack);) {
        durable_ = ack.durable_position();
        const absl::Time now = absl::Now();
        longest_wait_ = std::max(longest_wait_, now - std::exchange(answered, now));
      }
    });
    for (uint64_t number = 0; number < flags_.calls; ++number) {
      for (uint64_t i = 0; i < tensors_.chunks(); ++i) {
        Add([&](v1::Entry& entry) {
          tensors_.Fill(number * tensors_.chunks() + i, *entry.mutable_chunk());
        });
      }
      Add([&](v1::Entry& entry) { Describe(flags_, tensors_, number, *entry.mutable_call()); });
    }
    Add([](v1::Entry& entry) { entry.set_goodbye(true); });
    Write(/*acknowledge=*/true);
    stream_->WritesDone();
    reader.join();
    ABSL_RETURN_IF_ERROR(flags_.endpoint.Explain(stream_->Finish()));
    return durable_ == position_ ? absl::OkStatus()
                                 : absl::DataLossError("not all was acknowledged");
  }

  // For an acknowledgement.
  absl::Duration longest_wait() const { return longest_wait_; }

 private:
  void Add(absl::FunctionRef<void(v1::Entry&)> fill) {
    if (std::cmp_greater_equal(batch_bytes_, BatchBytesAmong(flags_.ranks))) {
      Write(unacknowledged_ >= kBytesBetweenAcknowledgements || absl::Now() - asked_ > kHeartbeat);
    }
    v1::Entry& entry = *request_.mutable_batch()->add_entries();
    entry.set_position(++position_);
    fill(entry);
    const size_t bytes = entry.ByteSizeLong();
    batch_bytes_ += bytes;
    unacknowledged_ += bytes;
  }

  void Write(bool acknowledge) {
    request_.mutable_batch()->set_acknowledge(acknowledge);
    stream_->Write(request_);  // Finish reports a failure.
    request_.mutable_batch()->Clear();
    batch_bytes_ = 0;
    if (acknowledge) unacknowledged_ = 0, asked_ = absl::Now();
  }

  const Flags& flags_;
  const Tensors tensors_;
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientReaderWriter<v1::UploadRequest, v1::UploadResponse>> stream_;
  v1::UploadRequest request_;
  uint64_t position_ = 0;
  uint64_t durable_ = 0;
  size_t batch_bytes_ = 0;
  size_t unacknowledged_ = 0;
  absl::Time asked_ = absl::Now();
  absl::Duration longest_wait_;
};

double SecondsSince(absl::Time start) { return absl::ToDoubleSeconds(absl::Now() - start); }

absl::Status Send(const Flags& flags) {
  std::deque<Uploader> ranks;
  for (uint32_t rank = 0; rank < flags.ranks; ++rank) {
    ABSL_ASSIGN_OR_RETURN(const auto channel, flags.endpoint.Open());
    ranks.emplace_back(flags, rank, channel);
  }
  std::vector<absl::Status> statuses(flags.ranks);
  const absl::Time start = absl::Now();
  std::vector<std::jthread> threads(flags.ranks);
  for (uint32_t rank = 0; rank < flags.ranks; ++rank) {
    threads[rank] = std::jthread([&, rank] {
      statuses[rank] = ranks[rank].Run();
      if (!flags.each_rank) return;
      absl::PrintF("{\"seconds\": %g, \"longest_wait\": %g}\n", SecondsSince(start),
                   absl::ToDoubleSeconds(ranks[rank].longest_wait()));
    });
  }
  threads.clear();
  for (const absl::Status& status : statuses) ABSL_RETURN_IF_ERROR(status);
  if (!flags.each_rank) absl::PrintF("%g\n", SecondsSince(start));
  return absl::OkStatus();
}

class Discarder final : public v1::IngestService::Service {
  grpc::Status Upload(
      grpc::ServerContext*,
      grpc::ServerReaderWriter<v1::UploadResponse, v1::UploadRequest>* stream) override {
    v1::UploadResponse ack;
    for (v1::UploadRequest request; stream->Read(&request);) {
      for (const v1::Entry& entry : request.batch().entries())
        ack.set_durable_position(entry.position());
      if (request.has_hello() || request.batch().acknowledge()) stream->Write(ack);
    }
    return grpc::Status::OK;
  }
};

absl::Status Sink(const Flags& flags) {
  PrepareGrpc();
  ABSL_ASSIGN_OR_RETURN(const TlsFiles files,
                        LoadTlsFiles(flags.endpoint.tls_path, TlsSide::kServer));
  grpc::SslServerCredentialsOptions tls(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = files.authority;
  tls.pem_key_cert_pairs = {{files.key, files.certificate}};
  Discarder service;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::SslServerCredentials(tls), &port)
                          .SetMaxReceiveMessageSize(kMaxMessageBytes)
                          .RegisterService(&service)
                          .BuildAndStart();
  if (server == nullptr) return absl::UnavailableError("cannot listen");
  absl::PrintF("%d\n", port);
  std::fflush(stdout);
  server->Wait();
  return absl::OkStatus();
}

absl::Status Query(const Flags& flags) {
  using Stub = v1::QueryService::Stub;
  ABSL_ASSIGN_OR_RETURN(const auto channel, flags.endpoint.Open());
  Stub stub(channel);
  const auto time = [&](auto method, const auto& request,
                        auto& response) -> absl::StatusOr<double> {
    grpc::ClientContext context;
    const absl::Time start = absl::Now();
    ABSL_RETURN_IF_ERROR(flags.endpoint.Explain((stub.*method)(&context, request, &response)));
    return SecondsSince(start);
  };
  v1::ListRunsRequest past_the_last;
  past_the_last.set_page_token("\xff");
  v1::GetSummaryRequest whole;
  whole.set_run(flags.run);
  v1::ListResultsRequest failures;
  failures.set_run(flags.run);
  failures.mutable_filter()->add_outcomes(v1::OUTCOME_FAIL);
  v1::ListRunsResponse nothing;
  ABSL_RETURN_IF_ERROR(time(&Stub::ListRuns, past_the_last, nothing).status());  // Connects.
  for (int round = 0; round < flags.rounds; ++round) {
    v1::GetSummaryResponse summary;
    v1::ListResultsResponse page;
    ABSL_ASSIGN_OR_RETURN(const double empty, time(&Stub::ListRuns, past_the_last, nothing));
    ABSL_ASSIGN_OR_RETURN(const double summed, time(&Stub::GetSummary, whole, summary));
    ABSL_ASSIGN_OR_RETURN(const double listed, time(&Stub::ListResults, failures, page));
    absl::PrintF("{\"empty\": %g, \"summary\": %g, \"failures\": %g, \"listed\": %d}\n", empty,
                 summed, listed, page.results_size());
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace probe

int main(int argc, char** argv) {
  probe::Flags flags;
  std::string job;
  CLI::App app("Traffic for the server's benchmarks.");
  app.add_option("job", job)->required()->check(CLI::IsMember({"send", "sink", "query"}));
  app.add_option("--server", flags.endpoint.address);
  app.add_option("--tls-path", flags.endpoint.tls_path);
  app.add_option("--run", flags.run);
  app.add_option("--ranks", flags.ranks);
  app.add_option("--calls", flags.calls);
  app.add_option("--tensor-bytes", flags.tensor_bytes);
  app.add_option("--wrong-every", flags.wrong_every);
  app.add_option("--step-calls", flags.step_calls)->check(CLI::PositiveNumber);
  app.add_option("--rounds", flags.rounds);
  app.add_option("--each-rank", flags.each_rank);
  CLI11_PARSE(app, argc, argv);
  const absl::Status status = (job == "send"   ? probe::Send
                               : job == "sink" ? probe::Sink
                                               : probe::Query)(flags);
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.message());
  return status.ok() ? 0 : 2;
}
