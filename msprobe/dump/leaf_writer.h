// Writes the values of one call as the leaves of dump.json.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/record/value_text.h"
#include "msprobe/dump/json_text.h"
#include "msprobe/dump/tensor_folder.h"

namespace probe {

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
