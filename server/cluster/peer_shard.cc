#include "server/cluster/peer_shard.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "query/rpc.h"
#include "server/access/audit_log.h"

namespace probe {
namespace {

// proto/probe/v1/peers.proto describes these keys.
constexpr const char* kSeatKey = "probe-shard";
constexpr const char* kAnsweredKey = "probe-answered";

// Each new connection takes up renewed certificates, and judges the other server's anew.
constexpr absl::Duration kConnectionLife = absl::Minutes(1);

}  // namespace

absl::Status PeerShard::Answer(const Caller& caller, const Message& request,
                               Reply<Message> reply) const {
  const Method& method = *MethodFor(ShardServices(), request);
  const absl::StatusOr<std::shared_ptr<grpc::Channel>> channel = Channel();
  if (!channel.ok()) return absl::UnavailableError(channel.status().message());
  const std::unique_ptr<grpc::ClientContext> context = NewCallContext(caller);
  context->AddMetadata(kSeatKey, absl::StrCat(seat_.ordinal, "/", seat_.servers));
  if (caller.rpc != nullptr) ForwardCaller(method, *caller.rpc, *context);
  const auto ending = CallMethod(**channel, *context, caller, method, request, reply);
  if (!ending) return ReaderHasGone();
  const bool answered = context->GetServerTrailingMetadata().contains(kAnsweredKey);
  return ending->ok() || answered ? FromGrpc(*ending) : Unanswered(*ending, **channel);
}

absl::StatusOr<std::shared_ptr<grpc::Channel>> PeerShard::Channel() const {
  absl::MutexLock lock(mu_);
  // One that has failed would refuse calls for a while after its server is back.
  if (channel_ == nullptr || absl::Now() - opened_ > kConnectionLife ||
      channel_->GetState(/*try_to_connect=*/false) == GRPC_CHANNEL_TRANSIENT_FAILURE) {
    ABSL_ASSIGN_OR_RETURN(channel_, endpoint_.Open());
    opened_ = absl::Now();
  }
  return channel_;
}

absl::Status PeerShard::Unanswered(const grpc::Status& ending, const grpc::Channel& channel) const {
  const grpc::StatusCode code = ending.error_code();
  if (code == grpc::UNIMPLEMENTED) {
    return absl::UnavailableError("it was started without --peers, or runs another release");
  }
  if (code == grpc::DEADLINE_EXCEEDED) return absl::UnavailableError("it has not answered in time");
  absl::MutexLock lock(mu_);
  // The certificate that this connection showed may have been replaced since.
  const bool refused = code == grpc::UNAUTHENTICATED || code == grpc::PERMISSION_DENIED;
  if (refused && channel_.get() == &channel) channel_ = nullptr;
  // The engine's message names the server.
  if (code == grpc::UNAVAILABLE)
    return absl::UnavailableError(endpoint_.WhyUnreachable(ending).text);
  return absl::UnavailableError(endpoint_.Explain(ending).message());
}

absl::Status AdmitPeer(Seat own, grpc::ServerContext& rpc) {
  const auto given = rpc.client_metadata().find(kSeatKey);
  const std::pair<std::string, std::string> numbers =
      absl::StrSplit(given == rpc.client_metadata().end()
                         ? ""
                         : std::string(given->second.begin(), given->second.end()),
                     '/');
  Seat taken;
  // A caller that knows of more servers than this does has a list that has grown, and misses
  // nothing.
  if (!absl::SimpleAtoi(numbers.first, &taken.ordinal) ||
      !absl::SimpleAtoi(numbers.second, &taken.servers) || taken.ordinal != own.ordinal ||
      taken.servers < own.servers) {
    return absl::FailedPreconditionError(
        absl::StrCat("it was started as number ", own.ordinal, " of ", own.servers,
                     "; give every server the same --peers, and its own --ordinal"));
  }
  rpc.AddTrailingMetadata(kAnsweredKey, "yes");
  return absl::OkStatus();
}

}  // namespace probe
