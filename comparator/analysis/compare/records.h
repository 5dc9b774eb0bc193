// The calls of one step that can be compared, with what aligning them needs.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "comparator/analysis/compare/layer_names.h"
#include "comparator/analysis/compare/leaves.h"
#include "comparator/analysis/run_source.h"

namespace probe::compare {

// The kinds of record that two runs both have.
struct Scope {
  static Scope Of(const v1::Environment& tested, const v1::Environment& reference,
                  const v1::CompareOptions& options);

  bool Holds(const v1::Call& call) const;
  // As in the table.
  std::string NameOf(const v1::Call& call) const;

  bool modules = true;
  bool apis = true;
  // Every operator, as a server has them; else just those that a folder of this level has.
  bool operators = false;
  std::string level;
  bool values = true;
  // What the names of modules and APIs may differ in.
  bool any_class = false;
  bool any_namespace = false;
};

bool IsOperator(const v1::Call& call);
// A backward record, or the gradients of a module's parameters.
bool IsGradient(const v1::Call& call);

// Hashes by which calls are paired.
struct Features {
  uint64_t key = 0;  // Calls can pair only if this is equal.
  uint64_t name = 0;
  uint64_t module = 0;
  uint64_t shapes = 0;
  uint64_t arguments = 0;  // Those that are no tensors.
  uint64_t values = 0;     // All the above but the name, and the tensors' statistics.
  // The norms of the first two input tensors and of the first result.
  std::array<float, 3> norms = {};
};

struct Record {
  CallPointer call;
  std::string name;
  Features features;
  // The gradients of parameters and of saved values that came just before it. Their place in a
  // step means little, so they are paired by name.
  std::vector<CallPointer> gradients;
};

// Not thread-safe.
class RecordStream {
 public:
  // Borrows its arguments. `layers` is null unless this run's names are to be mapped.
  RecordStream(CallCursor& cursor, const Scope& scope, const LayerNames* layers)
      : cursor_(cursor), scope_(scope), layers_(layers) {}

  // Returns false after the last, and then leaves in `record` just the gradients that ended the
  // step.
  absl::StatusOr<bool> Next(Record& record);

  // What a module's records have in common with their counterparts.
  std::string ModuleKey(const v1::Label& module) const;

  uint64_t calls_read() const { return calls_read_; }
  // Whether a tensor that was read had a checksum.
  bool checksums() const { return checksums_; }

 private:
  Features FeaturesOf(const v1::Call& call, std::string_view name);

  CallCursor& cursor_;
  const Scope& scope_;
  const LayerNames* const layers_;
  uint64_t calls_read_ = 0;
  bool checksums_ = false;
};

}  // namespace probe::compare
