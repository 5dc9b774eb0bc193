// What a report may say. Both of its formats are made from this alone, so that what is withheld
// here can reach neither.
#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "cli/runs/settled_summary.h"
#include "cli/terminal/output.h"

namespace probe {

struct ReportFiles {
  std::string page;   // Empty: none. A name that ends in .xml stands for `junit`.
  std::string junit;  // Empty: none.
};

struct ReportOptions : VerdictQuery, ReportFiles {
  bool values = false;
  bool verbatim = false;  // Paths and source lines stay as they are.
};

// Labels and their texts, in order; none is empty.
using Facts = std::vector<std::pair<std::string, std::string>>;
using Rows = std::vector<std::vector<std::string>>;  // The first has the headings.

struct ReportedFinding {
  v1::Outcome outcome = v1::OUTCOME_UNSPECIFIED;
  std::string op;
  std::string headline;
  std::string cause;
  Facts facts;
  // Of its first call. All are empty for a finding far down the list.
  std::vector<std::string> arguments, results, stack;
  Rows checks;
  std::vector<std::pair<std::string, std::string>> files;  // Names and bytes, of a repro.
};

struct OperatorTally {
  v1::Counts counts;
  std::string why_skipped;  // Of the first that was.
};

struct ReportContents {
  std::string run;
  bool values = false;
  Exit exit = Exit::kCouldNotTell;
  std::string conclusion;
  std::vector<std::string> coverage;
  // The kind and the text of each gap that is not accepted.
  Facts errors;
  // The gaps and notes in full, for the terminal of whoever makes the report.
  std::vector<std::string> gap_lines;
  Rows devices;
  std::vector<ReportedFinding> findings;
  std::map<std::string, OperatorTally> operators;
};

// Without `options.values` it holds no element of a tensor, and no statistic of one. Without
// `options.verbatim` it holds no absolute path, and no string or comment from a source line.
absl::StatusOr<ReportContents> GatherReport(const Connection& server, const ReportOptions& options);

// One HTML file, with no script and no link to anything outside.
std::string ReportPage(const ReportContents& contents);
// A test case for each operator, and one for whether anything can be told at all.
std::string ReportJUnit(const ReportContents& contents);

}  // namespace probe
