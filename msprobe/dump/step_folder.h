// The files of one step of one rank.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_set.h"
#include "msprobe/dump/dump_writer.h"
#include "msprobe/dump/record_text.h"
#include "msprobe/dump/tensor_folder.h"

namespace probe {

// root/step<S>/rank<R>.
std::filesystem::path StepPath(const DumpWriter::Options& options, uint64_t step);

// Keeps the text of each record, and writes the JSON files from those. Not thread-safe.
class StepFolder {
 public:
  // Borrows `options`.
  StepFolder(const DumpWriter::Options& options, uint64_t step);

  uint64_t step() const { return step_; }

  // A second call of one name takes the place of the first, as in msprobe.
  absl::Status Add(const v1::Call& call, ChunkSource chunks);
  void Add(const v1::Gap& gap);

  // Does nothing if nothing has changed.
  absl::Status Flush();

 private:
  struct Record {
    uint64_t first_sequence = UINT64_MAX;
    uint64_t last_sequence = 0;
    bool saved = false;
    // Both are empty for a record that is only in construct.json or stack.json.
    std::string text;
    std::unique_ptr<MergedRecord> merged;
    // Unset: not in construct.json. Empty: at its top level.
    std::optional<std::string> parent;
    const std::string* stack = nullptr;
  };
  using Ordered = std::vector<const std::pair<const std::string, Record>*>;

  absl::StatusOr<const std::string*> StackText(uint32_t frame);
  std::string DataFile(const Ordered& records, bool saved) const;
  static std::string StackFile(const Ordered& records);
  static std::string ConstructFile(const Ordered& records);

  const DumpWriter::Options& options_;
  const uint64_t step_;
  const std::filesystem::path path_;
  TensorFolder tensors_;
  absl::flat_hash_map<std::string, Record> records_;
  absl::node_hash_set<std::string> stacks_;
  absl::flat_hash_map<uint32_t, const std::string*> stack_of_frame_;
  std::map<v1::Gap::Reason, uint64_t> gaps_;
  bool changed_ = true;
};

}  // namespace probe
