// The store's keys. Numbers are big-endian, so that keys sort as their numbers do.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "probe/v1/query.pb.h"
#include "query/order.h"

namespace probe {

struct AttemptKey {
  uint32_t run = 0;
  uint32_t rank = 0;
  uint32_t attempt = 0;
  auto operator<=>(const AttemptKey&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const AttemptKey& key) {
    return Hash::combine(std::move(hash), key.run, key.rank, key.attempt);
  }
};

struct CallKey {
  AttemptKey attempt;
  uint64_t sequence = 0;

  static CallKey Of(uint32_t run, const v1::CallId& id) {
    return {{run, id.rank(), id.attempt()}, id.sequence()};
  }
};

namespace keys {

// The first byte of a key.
enum class Table : char {
  kAttempt = 'a',
  kDamage = 'b',
  kCall = 'c',
  kRemovals = 'd',
  kAlert = 'e',
  kFrame = 'f',
  kRaised = 'g',
  kHeld = 'h',
  kRunName = 'i',
  kJudged = 'j',
  kReplicasCompared = 'k',
  kSeries = 'l',
  kMonitoring = 'm',
  kName = 'n',
  kResult = 'o',
  kPoint = 'p',
  kQueue = 'q',
  kRun = 'r',
  kNotice = 's',
  kTally = 't',
  kEarlierVerdict = 'u',
  kVerdict = 'v',
  kProgress = 'w',
  kShared = 'x',
  kDue = 'y',
  kPeersDue = 'z',
};

// Those whose keys go on with a run's id.
inline constexpr std::array kTablesOfRuns = {
    Table::kAttempt,    Table::kCall,    Table::kRemovals,       Table::kFrame,
    Table::kRunName,    Table::kJudged,  Table::kName,           Table::kResult,
    Table::kTally,      Table::kVerdict, Table::kProgress,       Table::kShared,
    Table::kDue,        Table::kAlert,   Table::kRaised,         Table::kSeries,
    Table::kMonitoring, Table::kPoint,   Table::kPeersDue,       Table::kReplicasCompared,
    Table::kDamage,     Table::kHeld,    Table::kEarlierVerdict, Table::kNotice};

inline constexpr std::string_view kFormat = "#format";
inline constexpr std::string_view kMigration = "#migration";
inline constexpr std::string_view kCounters = "#counters";
inline constexpr std::string_view kDamagedRecords = "#damage";

std::string Prefix(Table table);
std::string Prefix(Table table, uint32_t run);
// The least key above every key that begins with `prefix`.
std::string After(std::string prefix);

// Of a key in one of kTablesOfRuns.
uint32_t ParseRun(std::string_view key);

// The key of a job. Without `job` it is also the least key of any job of that run.
std::string Run(std::string_view name, std::string_view job = "");
std::string Rank(uint32_t run, uint32_t rank);
std::string Attempt(const AttemptKey& key);
// `table` is kName or kFrame.
std::string Definition(Table table, const AttemptKey& key, uint32_t id);
std::string Calls(const AttemptKey& key);
// `table` is kCall, kVerdict or kEarlierVerdict.
std::string Call(Table table, const CallKey& key);
CallKey ParseCall(std::string_view key);
// The calls that wait for a damaged chunk to be healed, and one of them.
std::string Held(uint32_t run, std::string_view digest);
std::string Held(std::string_view digest, const CallKey& key);
std::string Queue(uint64_t ticket);
uint64_t ParseQueue(std::string_view key);
std::string Results(uint32_t run, Severity severity);
std::string Result(uint32_t run, const v1::Result& result);
std::string Judged(uint32_t run, uint64_t number);
std::string Notice(uint32_t run, const v1::Failure& failure);
std::string Tallies(const AttemptKey& key);
std::string Tally(uint32_t run, const v1::Result& result);
std::string Progress(const AttemptKey& key);
std::string Progress(const AttemptKey& key, uint64_t unix_seconds);

// `table` is kShared, kDue, kPeersDue or kAlert.
std::string Step(Table table, uint32_t run, uint64_t step);
std::pair<uint32_t, uint64_t> ParseStep(std::string_view key);
// Of a call that concerns other ranks. With sequence 0, it says that the attempt has the step.
std::string Shared(const CallKey& key, uint64_t step);
CallKey ParseShared(std::string_view key);

// The monitor's records: those of an attempt, those of a step, and one.
std::string Monitoring(const AttemptKey& key);
std::string Monitoring(const AttemptKey& key, uint64_t step);
std::string Monitoring(const AttemptKey& key, uint64_t step, uint64_t sequence);
// Of a key in kMonitoring or kCall.
AttemptKey ParseAttempt(std::string_view key);
std::string Series(uint32_t run, uint64_t series);
std::string Points(const AttemptKey& key, uint64_t series);
std::string Point(const AttemptKey& key, uint64_t series, uint64_t step, uint32_t order);
// The step.
uint64_t ParsePoint(std::string_view key);
// Within a step, alerts sort by `moment`.
std::string Alert(const AttemptKey& key, uint64_t step, const std::array<uint32_t, 5>& moment,
                  uint64_t series, uint64_t number);
std::string Raised(uint32_t run, uint64_t number);

// In the map of chunks.
std::string Chunks(uint32_t run);
// The digest.
std::string_view ParseChunk(std::string_view key);
std::string ChunkRemoved(uint32_t run, std::string_view digest);
std::string ChunkDamaged(uint32_t run, std::string_view digest);
std::string ChunkPlace(uint32_t run, std::string_view digest);

}  // namespace keys
}  // namespace probe
