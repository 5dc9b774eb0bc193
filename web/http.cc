#include "web/http.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <thread>
#include <vector>

#include <httplib.h>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace probe::ui {
namespace {

constexpr char kLoopback[] = "127.0.0.1";
constexpr char kPlainText[] = "text/plain; charset=utf-8";
constexpr char kNeedsSecret[] =
    "This needs the secret in the address that `probe ui` printed when it started. Open that "
    "address, or send its token as \"Authorization: Bearer TOKEN\" or as the parameter "
    "\"token\". If another person started this `probe ui`, start your own.\n";
// Questions to a frozen server each hold a thread, and the page must still be told that it is
// frozen.
constexpr size_t kThreads = 64;

httplib::Headers GuardHeaders() {
  return {{"Content-Security-Policy",
           "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
           "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
           "require-trusted-types-for 'script'"},
          {"X-Frame-Options", "DENY"},
          {"X-Content-Type-Options", "nosniff"},
          {"Cross-Origin-Resource-Policy", "same-origin"},
          {"Cross-Origin-Opener-Policy", "same-origin"},
          {"Referrer-Policy", "no-referrer"},
          {"Cache-Control", "no-store"}};
}

// A site that points its own name at 127.0.0.1 is still asked for by that name.
bool NamesLoopback(std::string_view host) {
  const std::string lower = absl::AsciiStrToLower(host);
  for (const std::string_view name : {"localhost", kLoopback, "[::1]"}) {
    std::string_view rest = lower;
    if (!absl::ConsumePrefix(&rest, name)) continue;
    return rest.empty() ||
           (absl::ConsumePrefix(&rest, ":") && std::ranges::all_of(rest, absl::ascii_isdigit));
  }
  return false;
}

// Empty if the request may be answered.
std::string_view Refusal(const httplib::Request& request) {
  const std::string host = request.get_header_value("Host");
  if (request.get_header_value_count("Host") != 1 || !NamesLoopback(host)) {
    return "probe ui answers only at localhost or 127.0.0.1; from elsewhere, use an SSH tunnel\n";
  }
  const std::string site = request.get_header_value("Sec-Fetch-Site");
  const bool follows_link =
      request.path == "/" && request.get_header_value("Sec-Fetch-Dest") == "document";
  if ((request.has_header("Origin") && request.get_header_value("Origin") != "http://" + host) ||
      !(site.empty() || site == "same-origin" || site == "none" || follows_link)) {
    return "probe ui does not answer other sites\n";
  }
  return "";
}

// Its time does not depend on where the two differ.
bool IsSecret(std::string_view given, std::string_view secret) {
  if (given.size() != secret.size()) return false;
  volatile int differences = 0;
  for (size_t i = 0; i < secret.size(); ++i) differences = differences | (given[i] ^ secret[i]);
  return differences == 0;
}

bool HasSecret(const httplib::Request& request, const std::string& secret) {
  return IsSecret(request.get_header_value("Authorization"), "Bearer " + secret) ||
         IsSecret(request.get_param_value("token"), secret);
}

bool LoadsPageFile(const httplib::Request& request) {
  const std::string use = request.get_header_value("Sec-Fetch-Dest");
  return !request.path.starts_with(kApiPrefix) &&
         (use == "document" || use == "script" || use == "style" || use == "image");
}

void SendFile(const HttpReply& reply, httplib::Response& response) {
  struct stat facts = {};
  fstat(fileno(reply.file.get()), &facts);
  response.set_header("Content-Disposition",
                      absl::StrCat("attachment; filename=\"", reply.file_name, "\""));
  response.set_content_provider(
      facts.st_size, reply.type,
      [file = reply.file](size_t offset, size_t length, httplib::DataSink& sink) {
        std::vector<char> piece(std::min<size_t>(length, 1 << 20));
        const ssize_t count = pread(fileno(file.get()), piece.data(), piece.size(), offset);
        return count > 0 && sink.write(piece.data(), count);
      });
}

class Httplib final : public HttpServer {
 public:
  Httplib(std::string secret, Handler handler)
      : secret_(std::move(secret)), handler_(std::move(handler)) {
    server_.new_task_queue = [] { return new httplib::ThreadPool(kThreads); };
    server_.set_default_headers(GuardHeaders());
    server_.set_tcp_nodelay(true);
    // The library's own choice, SO_REUSEPORT, would let a second program share the port.
    server_.set_socket_options([](int socket) {
      const int on = 1;
      setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    });
    server_.set_pre_routing_handler(
        [this](const httplib::Request& request, httplib::Response& response) {
          Answer(request, response);
          return httplib::Server::HandlerResponse::Handled;
        });
  }

  ~Httplib() override {
    if (!thread_.joinable()) return;
    server_.stop();
    thread_.join();
  }

  absl::Status Listen(int port) {
    port_ = port == 0                               ? server_.bind_to_any_port(kLoopback)
            : server_.bind_to_port(kLoopback, port) ? port
                                                    : -1;
    if (port_ < 0) {
      return absl::UnavailableError(
          absl::StrCat("cannot listen on ", kLoopback, ":", port, ": ", std::strerror(errno)));
    }
    thread_ = std::thread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
    return absl::OkStatus();
  }

  int port() const override { return port_; }

 private:
  void Answer(const httplib::Request& request, httplib::Response& response) const {
    if (const std::string_view refusal = Refusal(request); !refusal.empty()) {
      response.status = 403;
      return response.set_content(std::string(refusal), kPlainText);
    }
    if (request.method != "GET" && request.method != "HEAD") {
      response.status = 405;
      response.set_header("Allow", "GET, HEAD");
      return response.set_content("probe ui only reads\n", kPlainText);
    }
    if (!HasSecret(request, secret_) && !LoadsPageFile(request)) {
      response.status = 401;
      response.set_header("WWW-Authenticate", "Bearer");
      return response.set_content(kNeedsSecret, kPlainText);
    }
    HttpReply reply = handler_({request.path,
                                {request.params.begin(), request.params.end()},
                                request.is_connection_closed});
    response.status = reply.status;
    if (reply.file != nullptr) return SendFile(reply, response);
    response.set_content(std::move(reply.body), reply.type);
  }

  const std::string secret_;
  const Handler handler_;
  httplib::Server server_;
  int port_ = 0;
  std::thread thread_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Start(int port, std::string secret,
                                                              Handler handler) {
  auto server = std::make_unique<Httplib>(std::move(secret), std::move(handler));
  if (absl::Status status = server->Listen(port); !status.ok()) return status;
  return server;
}

}  // namespace probe::ui
