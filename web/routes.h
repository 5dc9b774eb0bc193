// The questions that the page can ask, each at /api/NAME.
#pragma once

#include <functional>
#include <map>
#include <string>

#include <nlohmann/json.hpp>

#include "web/request.h"

namespace probe::ui {

using Json = nlohmann::ordered_json;

// The most rows of a long list in one answer.
inline constexpr uint64_t kMaxListRows = 1000;

// Routes are called from several threads at once. The page shows an error's message; Unavailable
// means that the server is out of reach, and has the page try again.
class Routes {
 public:
  using Route = std::function<absl::StatusOr<Json>(const Request&)>;
  void Add(const std::string& name, Route route);

  // For an answer that is not JSON.
  using RawRoute = std::function<absl::StatusOr<HttpReply>(const Request&)>;
  void AddRaw(const std::string& name, RawRoute route);

  // Also serves the page's own files.
  HttpReply Answer(const Catalog& catalog, const HttpRequest& http) const;

 private:
  std::map<std::string, RawRoute> by_path_;
};

// Each is in the file of its name, and is called in ui.cc.
void AddCallRoutes(Routes& routes);
void AddCallsRoutes(Routes& routes);
void AddRecordsRoutes(Routes& routes);
void AddOverviewRoutes(Routes& routes);
void AddMapRoutes(Routes& routes);
void AddMonitorRoutes(Routes& routes);
void AddRunsRoutes(Routes& routes);
void AddGraphRoutes(Routes& routes);

}  // namespace probe::ui
