// What `probe check` does with the records of one folder.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "msprobe/dump/dump_reader.h"
#include "probe/v1/query.pb.h"

namespace probe {

// One call of an API, with its backward pass.
struct CheckTask {
  // At least one is set. They point into the step.
  const DumpRecord* forward = nullptr;
  const DumpRecord* backward = nullptr;
  // Why it is not to be run, as "kind: detail"; empty if it is.
  std::string refusal;

  const DumpRecord& first() const { return forward != nullptr ? *forward : *backward; }
};

// "3 Functional.linear.0", for an API's call in step 3.
std::string TaskKey(const v1::Call& call);

// Plans the steps of one rank, in order.
class TaskPlanner {
 public:
  struct Options {
    // Bare names of APIs, as in msprobe's run_ut.
    std::vector<std::string> white_list;
    std::vector<std::string> black_list;
    // Refuses a call whose arguments differ from an earlier one's only in their tensors' values.
    bool distinct_only = false;
  };

  explicit TaskPlanner(Options options) : options_(std::move(options)) {}

  // A task for each API call. Modules and saved values are no work of a kernel, and get none.
  std::vector<CheckTask> Plan(const DumpStep& step);

 private:
  std::string Refusal(const CheckTask& task);

  const Options options_;
  absl::flat_hash_set<Digest> signatures_;
};

// Follows the entries of white_list and black_list through the tasks of a dump.
class ListMatches {
 public:
  explicit ListMatches(TaskPlanner::Options lists) : left_(std::move(lists)) {}

  void See(const CheckTask& task);
  v1::GetSummaryResponse::Lists Unmatched() const;

 private:
  TaskPlanner::Options left_;
};

}  // namespace probe
