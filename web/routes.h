// The questions that the page can ask, each at /api/NAME.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "common/view/print.h"
#include "probe/view/options.pb.h"
#include "web/request.h"

namespace probe::ui {

// The most rows of a long list in one answer.
inline constexpr uint64_t kMaxListRows = 1000;

// Routes are called from several threads at once. The page shows an error's message; Unavailable
// means that the server is out of reach, and has the page try again.
class Routes {
 public:
  // `route` takes a Request, and gives a view or an error. The view's option `route` names the
  // path.
  template <typename Route>
  void Add(const Route& route) {
    using View = std::invoke_result_t<Route, const Request&>::value_type;
    AddRaw(View::descriptor()->options().GetExtension(view::route),
           [route](const Request& request) -> absl::StatusOr<HttpReply> {
             ABSL_ASSIGN_OR_RETURN(const View answer, route(request));
             return HttpReply{200, "application/json", ToJson(answer)};
           });
  }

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
