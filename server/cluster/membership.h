// Whether this server can be one of the group that its flags describe. docs/servers.md is the
// manual.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/net/tls.h"
#include "server/store/database.h"

namespace probe {

// The addresses of `--peers`, each with its port. InvalidArgument if one is malformed or repeated,
// or if `ordinal` is not among them.
absl::StatusOr<std::vector<std::string>> PeerAddresses(const std::vector<std::string>& peers,
                                                       int ordinal);

// FailedPrecondition, with the remedy, unless the peers would accept the server's certificate.
absl::Status CheckCanCallPeers(const TlsFolder& own);

// Notes in the store how many servers it is one of. With fewer than before, ranks would be missing
// from every answer, so that is FailedPrecondition unless `may_shrink`.
absl::Status NoteGroupSize(Database& database, size_t servers, bool may_shrink);

}  // namespace probe
