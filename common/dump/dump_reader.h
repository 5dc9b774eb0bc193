// Reads a folder that probe, msprobe 8.1.1 or msprobe 26 wrote. docs/dumps.md describes the files.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/dump/dump_folders.h"
#include "common/dump/record_reader.h"

namespace probe {

// Is told, in one line that names the file, of each thing that could not be read.
using ProblemSink = absl::FunctionRef<void(const std::string&)>;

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
