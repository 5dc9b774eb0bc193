// The server's and the workers' log, on standard error: one line for each event, whatever it holds.
// docs/operations.md lists the events.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>

#include "absl/strings/str_cat.h"
#include "common/base/text.h"

namespace probe {

// "json", or else text. Workers inherit it.
inline constexpr const char* kLogFormatVariable = "PROBE_LOG_FORMAT";

enum class Level { kInfo, kWarning, kError };

struct LogField {
  std::string_view name;
  std::variant<std::string_view, int64_t> value;
};

// `event` is a fixed word for programs, and `message` a sentence for people.
void LogEvent(Level level, std::string_view event, std::string_view message,
              std::initializer_list<LogField> fields = {});

// For what a peer can cause at will. In a minute, an event writes each message once and 20 at most.
// Its next line then says how many were left out.
void LogSparingly(Level level, std::string_view event, std::string_view message,
                  std::initializer_list<LogField> fields = {});

// A remark that no program waits for.
template <typename... Parts>
void Log(const Parts&... parts) {
  LogEvent(Level::kInfo, "note", absl::StrCat(parts...));
}

}  // namespace probe
