#include "server/access/rules.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "probe/v1/access.pb.h"

namespace probe {
namespace {

// gRPC's own services, which any accepted certificate may call.
constexpr std::string_view kStandardServices[] = {"/grpc.health.v1.Health/",
                                                  "/grpc.reflection.v1.ServerReflection/",
                                                  "/grpc.reflection.v1alpha.ServerReflection/"};

v1::Role RoleFor(std::string_view path) {
  const auto is_of = [&](std::string_view service) { return path.starts_with(service); };
  if (std::ranges::any_of(kStandardServices, is_of)) return v1::ROLE_ANYONE;
  const Method* const method = MethodAt(path);
  return method == nullptr ? v1::ROLE_UNSPECIFIED : method->options().GetExtension(v1::role);
}

bool Has(const Holder& holder, std::string_view needed) {
  // No other role includes it: a peer revises verdicts, and answers for its own store alone.
  if (needed == kPeerRole) return std::ranges::count(holder.roles, kPeerRole) > 0;
  if (holder.roles.empty()) return needed != kAdminRole && needed != kWorkerRole;
  return std::ranges::any_of(holder.roles, [&](const std::string& role) {
    return role == needed || role == kAdminRole || (role == kOperatorRole && needed == kReaderRole);
  });
}

}  // namespace

const Method* MethodAt(std::string_view path) {
  const size_t slash = path.rfind('/');
  if (!path.starts_with("/probe.v1.") || slash == 0) return nullptr;
  const auto* service = google::protobuf::DescriptorPool::generated_pool()->FindServiceByName(
      path.substr(1, slash - 1));
  return service == nullptr ? nullptr : service->FindMethodByName(path.substr(slash + 1));
}

absl::Status Authorize(const Holder& holder, std::string_view path) {
  const v1::Role role = RoleFor(path);
  if (role == v1::ROLE_ANYONE) return absl::OkStatus();
  const std::string shown = ValidUtf8(path.substr(0, 200));
  if (role == v1::ROLE_UNSPECIFIED) return absl::PermissionDeniedError("no role may call " + shown);
  const std::string needed = Word(role);
  if (Has(holder, needed)) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat(
      shown.substr(shown.rfind('/') + 1), " needs the role ", needed,
      ", and the client certificate ", holder.Text(), " has ",
      holder.roles.empty() ? "no role" : "only " + absl::StrJoin(holder.roles, ", "),
      needed == kPeerRole
          ? "; only a server's has it, and `probe certs DIR --renew server` adds it to an older one"
      : needed == kAdminRole
          ? "; give a folder with admin.crt and admin.key, which `probe certs DIR --renew admin` "
            "issues"
          : absl::StrCat("; `probe certs DIR --add NAME --role ", needed, "` issues one")));
}

}  // namespace probe
