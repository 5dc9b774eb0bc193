// Counts the verdicts of a check in the process, and words its report.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "common/completeness/verdict_gaps.h"
#include "probe/v1/verdict.pb.h"

namespace probe::check {

// The calls of one operator that failed, or warned, with one cause.
struct Finding {
  std::string op;
  uint64_t calls = 0;
  // Of the first of them.
  std::string row;   // "addmm_3", as in the files.
  std::string name;  // "Functional.linear.2.forward/addmm.2".
  std::string module;
  std::string source;
  v1::Phase phase = v1::PHASE_UNSPECIFIED;
  v1::Verdict verdict;
};

// Its size does not grow with the number of calls. Not thread-safe.
class Tally {
 public:
  void Add(const v1::Call& call, const std::string& row, std::string_view source,
           const v1::Verdict& verdict);
  void AddGap(v1::Gap::Reason reason) { ++gaps_[reason]; }

  uint64_t calls(v1::Outcome outcome) const;
  // Views have no values.
  uint64_t calls_with_values_checked() const { return checked() - views_; }
  // Calls that ran and were not seen, or could not be described.
  uint64_t unseen() const;
  // Failures before warnings, and the earliest first.
  const std::vector<Finding>& findings() const { return findings_; }

  // What was not checked, by the same rule as on a server.
  v1::Completeness Completeness(const GapKinds& accepted) const;

  // Several lines, fit for a terminal.
  std::string Report(const v1::Completeness& completeness) const;

 private:
  uint64_t checked() const;
  std::string Conclusion(const v1::Completeness& completeness) const;
  void Describe(const Finding& finding, std::vector<std::string>& lines) const;

  std::map<v1::Outcome, uint64_t> outcomes_;
  uint64_t views_ = 0;
  uint64_t accepted_ = 0;
  absl::flat_hash_map<std::string, uint64_t> checked_by_op_;
  SkipTally skipped_;
  std::map<v1::Gap::Reason, uint64_t> gaps_;
  std::vector<Finding> findings_;
};

}  // namespace probe::check
