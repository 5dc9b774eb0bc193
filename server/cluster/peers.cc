#include "server/cluster/peers.h"

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "server/access/audit_log.h"

namespace probe {
namespace {

// Each new connection takes up renewed certificates, and judges the other server's anew.
constexpr absl::Duration kConnectionLife = absl::Minutes(1);

}  // namespace

Peers::Peers(const std::vector<std::string>& addresses, size_t ordinal, const Endpoint& like,
             const Answers& own)
    : ordinal_(ordinal), own_(own) {
  for (const std::string& address : addresses) {
    Link& link = *links_.emplace_back(new Link{address});
    absl::MutexLock lock(link.mu);
    link.endpoint = like;
    link.endpoint.address = address;
  }
}

std::string Peers::Name(size_t server) const {
  return absl::StrCat("server ", server, " of ", size(), " (", address(server), ")");
}

absl::Status Peers::CannotAsk(size_t server, std::string_view why) const {
  absl::ConsumePrefix(&why, absl::StrCat("cannot reach the server at ", address(server), ": "));
  return absl::UnavailableError(
      absl::StrCat(Name(server), " may have part of the answer, and cannot be asked: ", why));
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> Peers::ChannelOf(Link& link) {
  absl::MutexLock lock(link.mu);
  // One that has failed would refuse calls for a while after its server is back.
  if (link.channel == nullptr || absl::Now() - link.opened > kConnectionLife ||
      link.channel->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    absl::StatusOr<std::shared_ptr<grpc::Channel>> channel = link.endpoint.Open();
    if (!channel.ok()) return channel;
    link.channel = *std::move(channel);
    link.opened = absl::Now();
  }
  return link.channel;
}

absl::Status Peers::Ask(size_t server, grpc::ServerContext* context,
                        const google::protobuf::Message& question, absl::Duration limit,
                        Reply<std::string> take) {
  v1::AskRequest request;
  request.set_ordinal(server);
  request.set_servers(size());
  request.set_question(question.GetDescriptor()->full_name());
  request.set_body(question.SerializeAsString());
  if (server == ordinal_) return own_.Answer(context, request, take);

  const auto call = context == nullptr ? std::make_unique<grpc::ClientContext>()
                                       : grpc::ClientContext::FromServerContext(*context);
  if (limit != absl::InfiniteDuration()) {
    call->set_deadline(absl::ToChronoTime(absl::Now() + limit));
  }
  if (context != nullptr) {
    ForwardCaller(request.question(), *context, *call);
    return Call(server, *call, request, take);
  }
  {
    absl::MutexLock lock(mu_);
    if (stopped_) return CannotAsk(server, "this server is stopping");
    background_.insert(call.get());
  }
  const absl::Cleanup forget = [&] {
    absl::MutexLock lock(mu_);
    background_.erase(call.get());
  };
  return Call(server, *call, request, take);
}

absl::Status Peers::Call(size_t server, grpc::ClientContext& call, const v1::AskRequest& request,
                         Reply<std::string> take) {
  Link& link = *links_[server];
  const absl::StatusOr<std::shared_ptr<grpc::Channel>> channel = ChannelOf(link);
  if (!channel.ok()) return CannotAsk(server, channel.status().message());
  const auto stub = v1::PeerService::NewStub(*channel);
  const auto stream = stub->Ask(&call, request);
  absl::Status answer;
  for (v1::AskResponse response; stream->Read(&response);) {
    if (!answer.ok()) continue;
    if (response.code() != 0) {
      answer = {static_cast<absl::StatusCode>(response.code()), response.error()};
    } else if (!take(response.body())) {
      answer = absl::CancelledError("the reader has gone");
      call.TryCancel();
    }
  }
  const grpc::Status ending = stream->Finish();
  if (ending.ok() || !answer.ok()) return answer;
  if (ending.error_code() == grpc::UNIMPLEMENTED) {
    return CannotAsk(server, "it was started without --peers");
  }
  if (ending.error_code() == grpc::DEADLINE_EXCEEDED) {
    return CannotAsk(server, "it has not answered in time");
  }
  absl::MutexLock lock(link.mu);
  // The certificate that this connection showed may have been replaced since.
  const bool refused = ending.error_code() == grpc::UNAUTHENTICATED ||
                       ending.error_code() == grpc::PERMISSION_DENIED;
  if (refused && link.channel == *channel) link.channel = nullptr;
  return CannotAsk(server, link.endpoint.Explain(ending).message());
}

void Peers::Stop() {
  absl::MutexLock lock(mu_);
  stopped_ = true;
  for (grpc::ClientContext* call : background_) call->TryCancel();
}

}  // namespace probe
