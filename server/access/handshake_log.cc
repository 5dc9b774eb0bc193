#include "server/access/handshake_log.h"

#include <cstdlib>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_entry.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/match.h"
#include "server/log.h"

namespace probe {
namespace {

class Sink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    const std::string_view text = entry.text_message();
    if (!text.starts_with("Handshake failed")) return;
    const bool plaintext =
        absl::StrContains(text, "wrong version number") || absl::StrContains(text, "http request");
    LogSparingly(Level::kWarning, "connection_refused",
                 absl::StrCat("refused a connection: ",
                              plaintext ? "the client speaks plaintext, and the server TLS" : text),
                 {{"cause", plaintext ? "plaintext" : "handshake"}});
  }
};

}  // namespace

void LogFailedHandshakes() {
  if (std::getenv("GRPC_VERBOSITY") != nullptr) return;
  static absl::NoDestructor<Sink> sink;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(sink.get());
  absl::SetMinLogLevel(absl::LogSeverityAtLeast::kInfo);
}

}  // namespace probe
