#include "server/log.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "absl/base/no_destructor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "nlohmann/json.hpp"

namespace probe {
namespace {

constexpr absl::Duration kWindow = absl::Minutes(1);
constexpr size_t kMostLinesInWindow = 20;

std::string TextOf(std::string_view value) {
  const bool plain = !value.empty() && std::ranges::all_of(value, [](char c) {
    return absl::ascii_isgraph(c) && c != '"' && c != '\\' && c != '=';
  });
  if (plain) return std::string(value);
  return absl::StrCat("\"", absl::StrReplaceAll(value, {{"\\", "\\\\"}, {"\"", "\\\""}}), "\"");
}

std::string TextOf(int64_t value) { return absl::StrCat(value); }

void Write(Level level, std::string_view event, std::string_view message,
           std::span<const LogField> fields) {
  const std::string time =
      absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ", absl::Now(), absl::UTCTimeZone());
  const char* word = std::array{"info", "warning", "error"}[static_cast<int>(level)];
  const char* format = std::getenv(kLogFormatVariable);
  std::string line;
  if (format != nullptr && std::string_view(format) == "json") {
    nlohmann::ordered_json object = {
        {"time", time}, {"level", word}, {"event", event}, {"message", message}};
    for (const LogField& field : fields) {
      std::visit([&](auto value) { object[std::string(field.name)] = value; }, field.value);
    }
    line = object.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
  } else {
    line = absl::StrCat(time, " ", word, " probe-server: ", message, " | event=", event);
    for (const LogField& field : fields) {
      absl::StrAppend(&line, " ", field.name, "=",
                      std::visit([](auto value) { return TextOf(value); }, field.value));
    }
    line = Printable(line);
  }
  std::fputs((line + "\n").c_str(), stderr);
}

struct Window {
  absl::Time start;
  std::set<std::string, std::less<>> messages;
  int64_t left_out = 0;
};

}  // namespace

void LogEvent(Level level, std::string_view event, std::string_view message,
              std::initializer_list<LogField> fields) {
  Write(level, event, message, fields);
}

void LogSparingly(Level level, std::string_view event, std::string_view message,
                  std::initializer_list<LogField> fields) {
  static absl::NoDestructor<absl::Mutex> mu;
  static absl::NoDestructor<std::map<std::string, Window>> windows;
  std::vector<LogField> all = fields;
  {
    absl::MutexLock lock(*mu);
    Window& window = (*windows)[std::string(event)];
    if (absl::Now() - window.start >= kWindow) window = {absl::Now(), {}, window.left_out};
    if (window.messages.size() >= kMostLinesInWindow || !window.messages.emplace(message).second) {
      ++window.left_out;
      return;
    }
    if (window.left_out > 0) all.push_back({"left_out", std::exchange(window.left_out, 0)});
  }
  Write(level, event, message, all);
}

}  // namespace probe
