#include "server/cluster/fan_out.h"

#include <numeric>
#include <thread>

namespace probe {
namespace {

// A query of a run begins with a question that takes little work, so a hung server is soon named.
constexpr absl::Duration kFirstQuestionLimit = absl::Seconds(30);
constexpr absl::Duration kBackgroundLimit = absl::Minutes(5);

}  // namespace

std::vector<size_t> FanOut::everyone() const {
  std::vector<size_t> servers(peers_.size());
  std::iota(servers.begin(), servers.end(), 0);
  return servers;
}

absl::Status FanOut::trouble() const {
  absl::MutexLock lock(mu_);
  return trouble_;
}

absl::Status FanOut::AskInBytes(size_t server, const google::protobuf::Message& question,
                                Reply<std::string> take) {
  ABSL_RETURN_IF_ERROR(trouble());
  absl::Duration limit = context_ == nullptr ? kBackgroundLimit : absl::InfiniteDuration();
  if (question.GetDescriptor() == v1::RunInventoryQuestion::descriptor())
    limit = kFirstQuestionLimit;
  absl::Status status = peers_.Ask(server, context_, question, limit, take);
  absl::MutexLock lock(mu_);
  if (absl::IsUnavailable(status)) trouble_.Update(status);
  return status;
}

absl::Status FanOut::AtOnce(size_t count, absl::FunctionRef<absl::Status(size_t)> work) const {
  std::vector<absl::Status> statuses(count);
  {
    std::vector<std::jthread> threads;
    for (size_t i = 1; i < count; ++i) threads.emplace_back([&, i] { statuses[i] = work(i); });
    if (count > 0) statuses[0] = work(0);
  }
  absl::Status first = trouble();
  for (const absl::Status& status : statuses) first.Update(status);
  return first;
}

grpc::Status Inquire(Peers& peers, grpc::ServerContext* context,
                     absl::FunctionRef<absl::Status(FanOut&)> answer) {
  FanOut fan_out(peers, context);
  const absl::Status status = answer(fan_out);
  const absl::Status trouble = fan_out.trouble();
  // UNAVAILABLE would tell the caller that this server could not be reached.
  return ToGrpc(trouble.ok() ? status : absl::AbortedError(trouble.message()));
}

}  // namespace probe
