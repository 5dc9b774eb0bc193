// Reads the leaves of dump.json as the values of one call.
#pragma once

#include <string>
#include <vector>

#include "msprobe/dump/json_reader.h"
#include "probe/v1/record.pb.h"

namespace probe {

class LeafReader {
 public:
  // Adds each tensor to `call`, as contiguous and with no content, and its `data_name` to `files`.
  LeafReader(v1::Call& call, std::vector<std::string>& files) : call_(call), files_(files) {}

  // What lies deeper than a call can hold becomes None.
  void Read(const Json& json, v1::Value& value) { Read(json, /*bare=*/false, 0, value); }
  void ReadFields(const Json& object, google::protobuf::RepeatedPtrField<v1::Argument>& fields) {
    ReadFields(object, /*bare=*/false, 0, fields);
  }

  // InvalidArgument once a tensor's leaf has been malformed.
  const absl::Status& status() const { return status_; }

 private:
  void Read(const Json& json, bool bare, int depth, v1::Value& value);
  void ReadFields(const Json& object, bool bare, int depth,
                  google::protobuf::RepeatedPtrField<v1::Argument>& fields);
  void ReadTensor(const Json& leaf, v1::Tensor& tensor);

  v1::Call& call_;
  std::vector<std::string>& files_;
  absl::Status status_;
};

}  // namespace probe
