// A FanOut sends the questions of one query to the servers of the group, and gathers their answers.
#pragma once

#include <span>
#include <vector>

#include "absl/status/status_macros.h"
#include "server/cluster/peers.h"

namespace probe {

// Thread-safe. Once a server could not be asked every question fails, so that an analysis which
// passes over an error cannot go on to an answer that looks whole.
class FanOut {
 public:
  // Borrows both. `context` is as for Peers::Ask.
  FanOut(Peers& peers, grpc::ServerContext* context) : peers_(peers), context_(context) {}

  const Peers& peers() const { return peers_; }
  TicketClock& ticket_clock() { return peers_.ticket_clock(); }
  // Every server's ordinal.
  std::vector<size_t> everyone() const;
  // Why a server could not be asked, if one could not.
  absl::Status trouble() const;

  // As Peers::Ask.
  template <typename Answer>
  absl::Status Stream(size_t server, const google::protobuf::Message& question,
                      absl::FunctionRef<bool(Answer&)> take) {
    bool sound = true;
    const absl::Status status = AskInBytes(server, question, [&](const std::string& body) {
      Answer answer;
      sound = answer.ParseFromString(body);
      return sound && take(answer);
    });
    return sound ? status : absl::DataLossError(peers_.Name(server) + " gave a malformed answer");
  }

  template <typename Answer>
  absl::StatusOr<Answer> Ask(size_t server, const google::protobuf::Message& question) {
    Answer only;
    ABSL_RETURN_IF_ERROR(Stream<Answer>(server, question, [&](Answer& answer) {
      only = std::move(answer);
      return true;
    }));
    return only;
  }

  // Calls `ask` with each ordinal, all at once. Gives what they return in that order, or the first
  // error.
  template <typename Result>
  absl::StatusOr<std::vector<Result>> FromEach(
      std::span<const size_t> servers, absl::FunctionRef<absl::StatusOr<Result>(size_t)> ask) {
    std::vector<Result> results(servers.size());
    ABSL_RETURN_IF_ERROR(AtOnce(servers.size(), [&](size_t i) -> absl::Status {
      ABSL_ASSIGN_OR_RETURN(results[i], ask(servers[i]));
      return absl::OkStatus();
    }));
    return results;
  }

  template <typename Answer>
  absl::StatusOr<std::vector<Answer>> AskEach(std::span<const size_t> servers,
                                              const google::protobuf::Message& question) {
    return FromEach<Answer>(servers, [&](size_t server) { return Ask<Answer>(server, question); });
  }

 private:
  absl::Status AskInBytes(size_t server, const google::protobuf::Message& question,
                          Reply<std::string> take);
  absl::Status AtOnce(size_t count, absl::FunctionRef<absl::Status(size_t)> work) const;

  Peers& peers_;
  grpc::ServerContext* const context_;
  mutable absl::Mutex mu_;
  absl::Status trouble_ ABSL_GUARDED_BY(mu_);
};

// Answers an RPC with a FanOut of its own.
grpc::Status Inquire(Peers& peers, grpc::ServerContext* context,
                     absl::FunctionRef<absl::Status(FanOut&)> answer);

}  // namespace probe
