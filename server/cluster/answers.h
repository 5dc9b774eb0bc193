// Answers is the table of handlers for the questions that the servers of a group ask each other.
// A server asks itself through the same table.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "common/net/channel.h"
#include "probe/v1/peers.grpc.pb.h"

namespace probe {

// Passes on one message of an answer. False if nobody listens any more.
template <typename Answer>
using Reply = absl::FunctionRef<bool(const Answer&)>;

// Thread-safe, once all answers have been added. proto/probe/v1/peers.proto states the contract.
class Answers final : public v1::PeerService::Service {
 public:
  // Of the query that the question serves. Null for a question of this server's own background.
  using Context = grpc::ServerContext;

  Answers(size_t ordinal, size_t servers) : ordinal_(ordinal), servers_(servers) {}

  // `answer` is absl::Status(Context*, const Question&, Reply<Answer>).
  template <typename Question, typename Answer, typename Function>
  void AddStream(const Function& answer) {
    known_[std::string(Question::descriptor()->full_name())] =
        [answer](Context* context, const std::string& body, Reply<std::string> reply) {
          Question question;
          if (!question.ParseFromString(body)) return Malformed();
          return answer(context, question,
                        [&](const Answer& next) { return reply(next.SerializeAsString()); });
        };
  }

  // `answer` is absl::Status(Context*, const Question&, Answer&).
  template <typename Question, typename Answer, typename Function>
  void Add(const Function& answer) {
    AddStream<Question, Answer>(
        [answer](Context* context, const Question& question, Reply<Answer> reply) {
          Answer only;
          absl::Status status = answer(context, question, only);
          if (status.ok()) reply(only);
          return status;
        });
  }

  // A method of one of the services of a server that is alone. `service` must outlive this.
  template <typename Service, typename Question, typename Answer>
  void Add(Service& service, grpc::Status (Service::*method)(Context*, const Question*, Answer*)) {
    Add<Question, Answer>(
        [&service, method](Context* context, const Question& question, Answer& answer) {
          return FromGrpc((service.*method)(context, &question, &answer));
        });
  }

  absl::Status Answer(Context* context, const v1::AskRequest& request,
                      Reply<std::string> reply) const;

  grpc::Status Ask(Context* context, const v1::AskRequest* request,
                   grpc::ServerWriter<v1::AskResponse>* stream) override;

 private:
  static absl::Status Malformed() { return absl::InvalidArgumentError("a question is malformed"); }

  const size_t ordinal_;
  const size_t servers_;
  std::map<std::string,
           std::function<absl::Status(Context*, const std::string&, Reply<std::string>)>>
      known_;
};

}  // namespace probe
