// An HTTP server on loopback, whose answers neither another user of the host nor another site in
// the user's browser can read.
#pragma once

#include <cstdio>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace probe::ui {

// Everything that tells of a user's runs lies under this path.
inline constexpr char kApiPrefix[] = "/api/";

struct HttpRequest {
  std::string path;
  std::multimap<std::string, std::string> parameters;
  // Whether the browser has hung up. Valid while the request is being answered.
  std::function<bool()> gone;
};

struct HttpReply {
  int status = 200;
  std::string type;
  std::string body;
  // If set, it is sent in place of `body`, to be saved as `file_name`, which must be plain ASCII.
  std::shared_ptr<std::FILE> file;
  std::string file_name;
};

// It answers only GET and HEAD, only when addressed as localhost, 127.0.0.1 or [::1] (on any port,
// for tunnels), and never for a page of another origin. Other sites may link to "/" and no further.
//
// A request must bring the secret, as "Authorization: Bearer SECRET" or as the parameter "token",
// or it gets status 401. Cookies are not used, because a browser sends them to every port of a
// host. A browser cannot add a header when it loads the page's own files, so it is given those,
// which are the same for everyone, without the secret.
class HttpServer {
 public:
  // Called from several threads at once.
  using Handler = std::function<HttpReply(const HttpRequest&)>;

  // Returns once it listens. Port 0 takes a free one. Unavailable if the port cannot be had.
  static absl::StatusOr<std::unique_ptr<HttpServer>> Start(int port, std::string secret,
                                                           Handler handler);
  // Waits for the requests in hand.
  virtual ~HttpServer() = default;

  virtual int port() const = 0;
};

}  // namespace probe::ui
