// Reads a folder that probe, msprobe 8.1.1 or msprobe 26 wrote. docs/dumps.md describes the files.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "msprobe/dump/dump_folders.h"
#include "msprobe/dump/record_reader.h"
#include "msprobe/dump/side_files.h"

namespace probe {

// Is told, in one line that names the file, of each thing that could not be read.
using ProblemSink = absl::FunctionRef<void(const std::string&)>;

// What a folder says besides its records.
struct DumpHeader {
  std::string task;
  std::string level;
  // Entries in its data files.
  uint64_t records = 0;
  // Those that the folder admits to.
  std::vector<v1::Gap> gaps;
};

// Passes over the records without parsing them, and gives a damaged file a gap of one record.
DumpHeader ReadDumpHeader(const DumpFolder& folder);

// Gives a folder's records one by one: those of the data files, and then, as `left_out`, those that
// only construct.json has. It holds 16 bytes for each name in stack.json and construct.json, and
// opens no tensor file. Not thread-safe.
class DumpStepReader {
 public:
  // Borrows `folder`.
  DumpStepReader(const DumpFolder& folder, std::function<void(const std::string&)> problem);

  // Without its stack. Returns false after the last that can be read.
  bool Next(DumpRecord& record);
  // Null if it has none. stack.json is read only once this is called.
  StackIndex::Stack StackOf(std::string_view name);
  // The same, but a backward record gets the stack of its forward one, which alone is in
  // stack.json.
  StackIndex::Stack StackOf(const v1::Call& call);

  // Whole once Next has returned false. Its gaps then include the records that could not be read.
  const DumpHeader& header() const { return header_; }

 private:
  bool NextInFiles(DumpRecord& record);
  StackIndex& Stacks();

  const DumpFolder& folder_;
  const std::function<void(const std::string&)> problem_;
  DumpHeader header_;
  size_t next_file_ = 0;
  std::optional<JsonStream> data_;
  absl::Status damage_;  // Of that file as a whole.
  uint64_t lost_ = 0;
  ParentIndex parents_;
  std::optional<StackIndex> stacks_;
  bool told_of_stacks_ = false;
};

struct DumpStep {
  std::string task;
  std::string level;
  // In the order of the data files. Those that only construct.json has follow, as `left_out`.
  std::vector<DumpRecord> records;
  // Those that the folder admits to, and one for the records that could not be read.
  std::vector<v1::Gap> gaps;
};

// Reads all that can be read. It opens no tensor file.
DumpStep ReadDumpStep(const DumpFolder& folder, ProblemSink problem);

// Reads the file of one of a record's tensors, sets the tensor's strides, device and lazy bits, and
// returns its memory from the first element to the last. An error, which names the file, changes
// nothing. `data_name` can only be that of a file in the folder's dump_tensor_data.
absl::StatusOr<std::string> ReadDumpTensor(const DumpFolder& folder, const std::string& data_name,
                                           v1::Tensor& tensor);

}  // namespace probe
