// Writes the values of one call as the leaves of dump.json.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/dump/json_text.h"
#include "common/dump/tensor_folder.h"

namespace probe {

// By the numbers of c10::MemoryFormat and c10::Layout.
inline constexpr std::array<std::string_view, 4> kMemoryFormats = {
    "contiguous_format", "preserve_format", "channels_last", "channels_last_3d"};
inline constexpr std::array<std::string_view, 8> kLayouts = {
    "torch.strided",    "torch.sparse_coo", "torch.sparse_csr", "torch._mkldnn",
    "torch.sparse_csc", "torch.sparse_bsr", "torch.sparse_bsc", "torch.jagged"};
inline constexpr std::string_view kNumpyArray = "numpy.ndarray";
// The type of a DTensor's local shard, in a record and in msprobe 26's folders. Some tools of 8.1.1
// pass over all types but "torch.Tensor", so the writer gives that, and the key "dtensor".
inline constexpr std::string_view kDTensor = "torch.distributed.tensor.DTensor";

// Of an integer, a string, a dtype, a device, a layout or a memory format.
std::optional<std::string> PlainText(const v1::Value& value);
// "torch.float32".
std::string DTypeText(const v1::Tensor& tensor);

class LeafWriter {
 public:
  // Borrows its arguments. Tensor files are named after `record`.
  LeafWriter(const v1::Call& call, std::string record, TensorFolder& folder, ChunkSource chunks)
      : call_(call), folder_(folder), chunks_(chunks), place_({std::move(record)}) {}

  // Adds a part to the names of the files that are written until the matching Leave.
  void Enter(std::string part) { place_.push_back(std::move(part)); }
  void Leave() { place_.pop_back(); }

  // Writes the value and the files of its tensors.
  void Write(const v1::Value& value, JsonText& out) { Write(value, /*bare=*/false, out); }

  // The first failure to write a file. None is tried after it.
  const absl::Status& status() const { return status_; }

 private:
  void Write(const v1::Value& value, bool bare, JsonText& out);
  void WriteFields(const v1::Value::Fields& fields, bool bare, JsonText& out);
  void WriteTensor(const v1::Tensor& tensor, JsonText& out);

  const v1::Call& call_;
  TensorFolder& folder_;
  const ChunkSource chunks_;
  std::vector<std::string> place_;
  absl::Status status_;
};

}  // namespace probe
