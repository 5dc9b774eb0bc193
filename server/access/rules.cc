#include "server/access/rules.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/text.h"
#include "google/protobuf/descriptor.h"

namespace probe {
namespace {

struct Rule {
  std::string_view name;  // Of a method, or of a service if it ends in a slash.
  std::string_view role;
  std::string_view action;  // If not empty, each call is logged under this word: see audit_log.h.
};

constexpr std::string_view kAnyone;

// The first that fits counts. A method that changes something, in a service for readers, needs a
// line of its own. ReplayService has none: it is served only on the workers' private sockets.
constexpr Rule kRules[] = {
    {"/probe.v1.IngestService/Upload", kTrainerRole},
    {"/probe.v1.IngestService/Import", kAdminRole, "import"},  // It brings verdicts.
    {"/probe.v1.QueryService/Recheck", kOperatorRole, "recheck"},
    {"/probe.v1.QueryService/ControlRun", kOperatorRole, "order"},
    {"/probe.v1.QueryService/", kReaderRole},
    {"/probe.v1.BrowseService/", kReaderRole},
    {"/probe.v1.MonitorService/", kReaderRole},
    {"/probe.v1.OperationsService/Greet", kAnyone},
    {"/probe.v1.OperationsService/GetStatus", kReaderRole},
    {"/probe.v1.AdminService/DeleteRun", kAdminRole, "deletion"},
    {"/probe.v1.AdminService/BackUp", kAdminRole, "backup"},
    {"/probe.v1.AdminService/", kAdminRole},
    {"/probe.v1.PeerService/", kPeerRole},
    {"/probe.v1.PlacementService/Place", kTrainerRole},
    {"/probe.v1.RemoteReplayService/", kWorkerRole},
    {"/grpc.health.v1.Health/", kAnyone},
    {"/grpc.reflection.v1.ServerReflection/", kAnyone},
    {"/grpc.reflection.v1alpha.ServerReflection/", kAnyone},
};

bool Has(const Holder& holder, std::string_view needed) {
  // No other role includes it: a peer revises verdicts, and answers for its own store alone.
  if (needed == kPeerRole) return std::ranges::count(holder.roles, kPeerRole) > 0;
  if (holder.roles.empty()) return needed != kAdminRole && needed != kWorkerRole;
  return needed == kAnyone || std::ranges::any_of(holder.roles, [&](const std::string& role) {
           return role == needed || role == kAdminRole ||
                  (role == kOperatorRole && needed == kReaderRole);
         });
}

const Rule* RuleOf(std::string_view method) {
  for (const Rule& rule : kRules) {
    if (rule.name.ends_with('/') ? method.starts_with(rule.name) : method == rule.name)
      return &rule;
  }
  return nullptr;
}

}  // namespace

std::optional<std::string_view> RoleFor(std::string_view method) {
  const Rule* rule = RuleOf(method);
  return rule == nullptr ? std::nullopt : std::optional(rule->role);
}

std::string_view ActionOf(std::string_view method) {
  const Rule* rule = RuleOf(method);
  return rule == nullptr ? std::string_view() : rule->action;
}

std::string_view ActionOfRequest(std::string_view type) {
  for (const Rule& rule : kRules) {
    if (rule.action.empty()) continue;
    const auto* method = google::protobuf::DescriptorPool::generated_pool()->FindMethodByName(
        absl::StrReplaceAll(rule.name.substr(1), {{"/", "."}}));
    if (method != nullptr && method->input_type()->full_name() == type) return rule.action;
  }
  return {};
}

absl::Status Authorize(const Holder& holder, std::string_view method) {
  const std::optional<std::string_view> needed = RoleFor(method);
  if (needed && Has(holder, *needed)) return absl::OkStatus();
  const std::string shown = ValidUtf8(method.substr(0, 200));
  if (!needed) return absl::PermissionDeniedError("no role may call " + shown);
  return absl::PermissionDeniedError(absl::StrCat(
      shown.substr(shown.rfind('/') + 1), " needs the role ", *needed,
      ", and the client certificate ", holder.Text(), " has ",
      holder.roles.empty() ? "no role" : "only " + absl::StrJoin(holder.roles, ", "),
      *needed == kPeerRole
          ? "; only a server's has it, and `probe certs DIR --renew server` adds it to an older one"
      : *needed == kAdminRole
          ? "; give a folder with admin.crt and admin.key, which `probe certs DIR --renew admin` "
            "issues"
          : absl::StrCat("; `probe certs DIR --add NAME --role ", *needed, "` issues one")));
}

}  // namespace probe
