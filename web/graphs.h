// The graphs and the comparisons that the page has asked for.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comparator/analysis/graph/outline.h"
#include "web/recent.h"
#include "web/request.h"

namespace probe::ui {

struct Comparison {
  v1::CompareSummary summary;
  std::vector<v1::ComparedPlace> places;  // Never empty.
};

// One step of one rank, of one run or of two.
struct StepGraph {
  std::unique_ptr<graph::Graph> tested;
  std::unique_ptr<graph::Graph> reference;  // Null for one run.
  std::optional<graph::Outline> outline;
  // What to choose among: the run's ranks, and this rank's steps.
  std::vector<uint32_t> ranks;
  std::vector<uint64_t> steps;
  std::vector<std::string> notes;  // What its records may lack.
  // Of the tested run's verdicts in this step of this rank. Empty for a dump.
  v1::Completeness completeness;
};

// Text that changes when a run's records do, or its job or its gaps, and with `verdicts` when
// those do.
absl::StatusOr<std::string> StampOf(const Subject& subject, bool verdicts);

// Thread-safe. It keeps the last three graphs, and the last few comparisons without their rows.
// Work stops when nobody waits for it.
//
// A request names its runs by "run" and "reference", and with "fuzzy" pairs modules whatever their
// classes. Each stamp is one that the page was given, so that its later questions about a run that
// is still going are answered from what it first saw.
class Graphs {
 public:
  absl::StatusOr<std::shared_ptr<const Comparison>> Compare(const Request& request,
                                                            const std::string& stamp);

  struct RankStep {
    uint32_t rank = 0;
    std::optional<uint32_t> attempt;  // Unset: the last that has the step.
    std::optional<uint64_t> step;     // Unset: the rank's first.
  };
  // A comparison's own stamp is the request's "compared".
  absl::StatusOr<std::shared_ptr<const StepGraph>> Open(const Request& request,
                                                        const RankStep& place,
                                                        const std::string& stamp);

 private:
  absl::Status AddReference(const Request& request, StepGraph& step);

  Recent<Comparison> comparisons_{8};
  Recent<StepGraph> graphs_{3};
};

}  // namespace probe::ui
