#include "server/cluster/membership.h"

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "common/base/text.h"
#include "common/config/client_config.h"
#include "common/net/channel.h"

namespace probe {
namespace {

// In decimal. Absent: the store has always been alone.
constexpr std::string_view kServersKey = "#servers";

}  // namespace

absl::StatusOr<std::vector<std::string>> PeerAddresses(const std::vector<std::string>& peers,
                                                       int ordinal) {
  std::vector<std::string> addresses;
  for (const std::string& peer : peers) {
    const auto parsed = ServerAddress::Parse(absl::StripAsciiWhitespace(peer), kDefaultPort);
    if (!parsed || parsed->host.empty()) {
      return absl::InvalidArgumentError(
          absl::StrCat("--peers has \"", Printable(peer), "\", which is not HOST:PORT"));
    }
    std::string address = JoinHostPort(parsed->host, parsed->port);
    if (std::ranges::count(addresses, address) > 0) {
      return absl::InvalidArgumentError(absl::StrCat("--peers has ", address, " twice"));
    }
    addresses.push_back(std::move(address));
  }
  if (!addresses.empty() && std::cmp_greater_equal(ordinal, addresses.size())) {
    return absl::InvalidArgumentError(absl::StrCat("--ordinal is ", ordinal, ", but --peers has ",
                                                   Counted(addresses.size(), "server"),
                                                   ", numbered from 0"));
  }
  return addresses;
}

absl::Status CheckCanCallPeers(const TlsFolder& own) {
  const std::shared_ptr<const TlsSet> set = own.set();
  ABSL_ASSIGN_OR_RETURN(const auto chain, ParseCertificates(set->files.certificate, ""));
  if (set->trust.CheckOwn(chain, TlsSide::kClient).accepted() &&
      std::ranges::count(set->holder.roles, kPeerRole) > 0) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      "with --peers, the server's certificate ", set->holder.Text(), " in ", own.options().path,
      " needs the usage client auth and the role peer (the organizational unit ", kRolePrefix,
      kPeerRole, "); `probe certs DIR --renew server` issues it so"));
}

absl::Status NoteGroupSize(Database& database, size_t servers, bool may_shrink) {
  const absl::StatusOr<std::string> noted = database.Get(kServersKey);
  if (!absl::IsNotFound(noted.status())) ABSL_RETURN_IF_ERROR(noted.status());
  size_t before = 1;
  if (noted.ok() && !absl::SimpleAtoi(*noted, &before)) {
    return absl::DataLossError("the store's count of servers is damaged");
  }
  if (servers == before) return absl::OkStatus();
  if (servers < before && !may_shrink) {
    return absl::FailedPreconditionError(absl::StrCat(
        "the store in ", database.folder(), " is one of ", before, " servers', and with ", servers,
        " the ranks on the others would be missing from every answer; give all of them in --peers, "
        "or export the runs that you need and then start with --fewer-peers"));
  }
  Database::Batch batch(database);
  batch.Put(kServersKey, absl::StrCat(servers));
  absl::Status status = database.Write(batch);
  if (status.ok()) status = database.Sync();
  // A full store must open, so that runs can be deleted. The next start notes it.
  return absl::IsResourceExhausted(status) ? absl::OkStatus() : status;
}

}  // namespace probe
