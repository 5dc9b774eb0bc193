#include "web/routes.h"

#include "absl/status/status_macros.h"
#include "probe/view/page_runs.pb.h"
#include "web/assets.h"

namespace probe::ui {
namespace {

int HttpStatusOf(absl::StatusCode code) {
  switch (code) {
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kOutOfRange:
      return 400;
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kPermissionDenied:
      return 403;
    case absl::StatusCode::kNotFound:
      return 404;
    case absl::StatusCode::kFailedPrecondition:
      return 409;
    case absl::StatusCode::kUnimplemented:
      return 501;
    case absl::StatusCode::kCancelled:  // The server is stopping.
    case absl::StatusCode::kUnavailable:
      return 503;
    default:
      return 500;
  }
}

HttpReply ErrorReply(const absl::Status& status) {
  view::Refusal refusal;
  refusal.set_error(status.message());
  return {HttpStatusOf(status.code()), "application/json", ToJson(refusal)};
}

std::string MediaTypeOf(std::string_view name) {
  if (name.ends_with(".js")) return "text/javascript; charset=utf-8";
  if (name.ends_with(".css")) return "text/css; charset=utf-8";
  return name.ends_with(".svg") ? "image/svg+xml" : "text/html; charset=utf-8";
}

}  // namespace

void Routes::AddRaw(const std::string& name, RawRoute route) {
  by_path_[kApiPrefix + name] = std::move(route);
}

HttpReply Routes::Answer(const Catalog& catalog, const HttpRequest& http) const {
  if (const auto route = by_path_.find(http.path); route != by_path_.end()) {
    absl::StatusOr<HttpReply> reply = route->second(Request(catalog, http));
    return reply.ok() ? *std::move(reply) : ErrorReply(reply.status());
  }
  const std::string name = http.path.size() <= 1 ? "index.html" : http.path.substr(1);
  const std::string_view asset = Asset(name);
  if (asset.empty()) return ErrorReply(absl::NotFoundError("there is no such page"));
  return {200, MediaTypeOf(name), std::string(asset)};
}

}  // namespace probe::ui
