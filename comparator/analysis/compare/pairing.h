// Pairs the values of two calls, and measures each pair.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "comparator/analysis/compare/difference.h"
#include "comparator/analysis/compare/records.h"

namespace probe::compare {

// One row of the table. At least one side is set.
struct LeafPair {
  const Leaf& either() const { return tested ? *tested : *reference; }
  bool tensors() const {
    return tested && reference && tested->tensor >= 0 && reference->tensor >= 0;
  }

  std::optional<Leaf> tested;
  std::optional<Leaf> reference;
  // The name of the reference's record, if a mapping took the value from another call.
  std::string mapped_record;
  // Set for tensors of one shape.
  Difference difference;
  bool shapes_differ = false;

  v1::Agreement agreement = v1::AGREEMENT_UNSPECIFIED;
  std::string remark;
};

// A call in both runs, or in one.
struct CallPair {
  const v1::Call& either() const { return tested != nullptr ? *tested : *reference; }

  CallPointer tested;
  CallPointer reference;
  std::string name;
  std::string reference_name;
  std::vector<LeafPair> rows;
  // A mapping paired calls of different kinds, so a value that one of them lacks means nothing.
  bool loose = false;
};

// By path. An argument that either call writes without returning it gets a row as an output too.
// `layers` may be null.
std::vector<LeafPair> PairLeaves(std::vector<Leaf> tested, std::vector<Leaf> reference,
                                 const LayerNames* layers);

// The rows and records that a data mapping names, within one step of the reference.
class MappedRows {
 public:
  // Borrows its arguments. Adds to `used` each key of the mapping that is applied.
  MappedRows(const v1::CompareOptions& options, absl::flat_hash_set<std::string>& used)
      : mapping_(options.data_mapping()), used_(used) {}

  // Reads the step once, and keeps the calls that are named.
  absl::Status Collect(CallCursor& reference, const Scope& scope);

  bool IsTarget(const std::string& reference_record) const {
    return records_.contains(reference_record);
  }
  // Gives the tested call's rows the references that the mapping names.
  void Apply(CallPair& pair);

 private:
  const google::protobuf::Map<std::string, std::string>& mapping_;
  absl::flat_hash_set<std::string>& used_;
  absl::flat_hash_map<std::string, CallPointer> records_;
  // The record's name and the leaf, by both spellings of the row's name.
  absl::flat_hash_map<std::string, std::pair<std::string, Leaf>> rows_;
};

// Whether a failure to read the tensor's bytes concerns only that tensor, and not its whole source.
bool IsLossOfTensor(const absl::Status& failure, const v1::Tensor& tensor);

// Sets the row's difference: by elements if both tensors have their bytes and neither has more than
// `most_bytes`. A tensor that is gone, or a damaged file, leaves the statistics, a remark, and
// false.
absl::StatusOr<bool> Measure(CallCursor& tested, CallCursor& reference, int64_t most_bytes,
                             LeafPair& row);

}  // namespace probe::compare
