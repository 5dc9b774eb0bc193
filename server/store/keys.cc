#include "server/store/keys.h"

#include <array>
#include <concepts>

#include "server/store/alert_keys.h"
#include "server/store/result_keys.h"

namespace probe {
namespace {

void Append(std::string& key, std::string_view bytes) { key += bytes; }

template <std::unsigned_integral T>
void Append(std::string& key, T number) {
  std::array<char, sizeof number> bytes;
  for (size_t i = 0; i < bytes.size(); ++i) bytes.rbegin()[i] = static_cast<char>(number >> 8 * i);
  key.append(bytes.data(), bytes.size());
}

template <typename Enum>
  requires std::is_enum_v<Enum>
void Append(std::string& key, Enum value) {
  key += static_cast<char>(value);
}

void Append(std::string& key, const AttemptKey& attempt) {
  for (const uint32_t part : {attempt.run, attempt.rank, attempt.attempt}) Append(key, part);
}

template <typename... Parts>
std::string Join(const Parts&... parts) {
  std::string key;
  (Append(key, parts), ...);
  return key;
}

template <typename T>
T NumberAt(std::string_view key, size_t at) {
  T number = 0;
  for (const char byte : key.substr(std::min(at, key.size()), sizeof number)) {
    number = number << 8 | static_cast<uint8_t>(byte);
  }
  return number;
}

}  // namespace

namespace keys {

std::string Prefix(Table table) { return Join(table); }

std::string Prefix(Table table, uint32_t run) { return Join(table, run); }

std::string After(std::string prefix) {
  while (prefix.back() == '\xff') prefix.pop_back();
  ++prefix.back();
  return prefix;
}

uint32_t ParseRun(std::string_view key) { return NumberAt<uint32_t>(key, 1); }

std::string Run(std::string_view name, std::string_view job) {
  // No run's name holds a zero byte, so a run's jobs lie together.
  std::string key = Join(Table::kRun, name);
  if (!job.empty()) key.append(1, '\0').append(job);
  return key;
}

std::string Rank(uint32_t run, uint32_t rank) { return Join(Table::kAttempt, run, rank); }

std::string Attempt(const AttemptKey& key) { return Join(Table::kAttempt, key); }

std::string Definition(Table table, const AttemptKey& key, uint32_t id) {
  return Join(table, key, id);
}

std::string Calls(const AttemptKey& key) { return Join(Table::kCall, key); }

std::string Call(Table table, const CallKey& key) { return Join(table, key.attempt, key.sequence); }

CallKey ParseCall(std::string_view key) {
  return {{NumberAt<uint32_t>(key, 1), NumberAt<uint32_t>(key, 5), NumberAt<uint32_t>(key, 9)},
          NumberAt<uint64_t>(key, 13)};
}

std::string Held(uint32_t run, std::string_view digest) { return Join(Table::kHeld, run, digest); }

std::string Held(std::string_view digest, const CallKey& key) {
  return Join(Held(key.attempt.run, digest), key.attempt.rank, key.attempt.attempt, key.sequence);
}

std::string Queue(uint64_t ticket) { return Join(Table::kQueue, ticket); }

uint64_t ParseQueue(std::string_view key) { return NumberAt<uint64_t>(key, 1); }

std::string Results(uint32_t run, Severity severity) { return Join(Table::kResult, run, severity); }

std::string Result(uint32_t run, const v1::Result& result) {
  return Join(Results(run, SeverityOf(result.verdict())), result.step(), result.id().sequence(),
              result.id().rank(), result.id().attempt());
}

ResultPlace ParseResult(std::string_view key) {
  return {NumberAt<uint64_t>(key, 6), NumberAt<uint32_t>(key, 22), NumberAt<uint32_t>(key, 26)};
}

std::string ResultsOfStep(uint32_t run, Severity severity, uint64_t step) {
  return Join(Results(run, severity), step);
}

std::string Judged(uint32_t run, uint64_t number) { return Join(Table::kJudged, run, number); }

std::string Notice(uint32_t run, const v1::Failure& failure) {
  return Join(Table::kNotice, run, failure.cause(), failure.op());
}

std::string Tallies(const AttemptKey& key) { return Join(Table::kTally, key); }

std::string Tally(uint32_t run, const v1::Result& result) {
  const v1::Verdict& verdict = result.verdict();
  return Join(Table::kTally, run, result.id().rank(), result.id().attempt(), SeverityOf(verdict),
              verdict.cause(), verdict.skip(), result.op());
}

std::string Progress(const AttemptKey& key) { return Join(Table::kProgress, key); }

std::string Progress(const AttemptKey& key, uint64_t unix_seconds) {
  return Join(Table::kProgress, key, unix_seconds);
}

std::string Chunks(uint32_t run) { return Join(run); }

std::string_view ParseChunk(std::string_view key) {
  return key.substr(std::min<size_t>(key.size(), 4), 16);
}

std::string ChunkRemoved(uint32_t run, std::string_view digest) { return Join(run, digest, "x"); }

std::string Step(Table table, uint32_t run, uint64_t step) { return Join(table, run, step); }

std::pair<uint32_t, uint64_t> ParseStep(std::string_view key) {
  return {NumberAt<uint32_t>(key, 1), NumberAt<uint64_t>(key, 5)};
}

std::string Shared(const CallKey& key, uint64_t step) {
  return Join(Table::kShared, key.attempt.run, step, key.attempt.rank, key.attempt.attempt,
              key.sequence);
}

CallKey ParseShared(std::string_view key) {
  return {{NumberAt<uint32_t>(key, 1), NumberAt<uint32_t>(key, 13), NumberAt<uint32_t>(key, 17)},
          NumberAt<uint64_t>(key, 21)};
}

std::string Monitoring(const AttemptKey& key) { return Join(Table::kMonitoring, key); }

std::string Monitoring(const AttemptKey& key, uint64_t step) {
  return Join(Table::kMonitoring, key, step);
}

std::string Monitoring(const AttemptKey& key, uint64_t step, uint64_t sequence) {
  return Join(Table::kMonitoring, key, step, sequence);
}

AttemptKey ParseAttempt(std::string_view key) { return ParseCall(key).attempt; }

std::string Series(uint32_t run, uint64_t series) { return Join(Table::kSeries, run, series); }

std::string Points(const AttemptKey& key, uint64_t series) {
  return Join(Table::kPoint, key.run, series, key.rank, key.attempt);
}

std::string Point(const AttemptKey& key, uint64_t series, uint64_t step, uint32_t order) {
  return Join(Table::kPoint, key.run, series, key.rank, key.attempt, step, order);
}

uint64_t ParsePoint(std::string_view key) { return NumberAt<uint64_t>(key, 21); }

std::string Alert(const AttemptKey& key, uint64_t step, const std::array<uint32_t, 5>& moment,
                  uint64_t series, uint64_t number) {
  std::string joined = Step(Table::kAlert, key.run, step);
  for (const uint32_t part : moment) Append(joined, part);
  return Join(joined, key.rank, key.attempt, series, number);
}

std::optional<std::string> SameAlertOf(const AttemptKey& key, std::string_view alert) {
  if (alert.size() != Alert({}, 0, {}, 0, 0).size()) return std::nullopt;
  const std::string run = Prefix(Table::kAlert, key.run);
  return Join(run, alert.substr(run.size(), kAttemptInAlert - run.size()), key.attempt,
              alert.substr(kAttemptInAlert + sizeof key.attempt));
}

std::string Raised(uint32_t run, uint64_t number) { return Join(Table::kRaised, run, number); }

std::string ChunkDamaged(uint32_t run, std::string_view digest) { return Join(run, digest, "!"); }

std::string ChunkPlace(uint32_t run, std::string_view digest) { return Join(run, digest, "@"); }

}  // namespace keys
}  // namespace probe
