// Turns one entry of dump.json or debug.json into a call.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "msprobe/dump/json_reader.h"
#include "probe/v1/record.pb.h"

namespace probe {

struct DumpRecord {
  std::string name;
  // Names have their text. It lacks its sequence, its frame and its tensors' content.
  v1::Call call;
  // For each of its tensors, the `data_name`; empty if there is none.
  std::vector<std::string> files;
  // Innermost first, without ids. It may be shared with other records, or null.
  std::shared_ptr<const std::vector<v1::Frame>> stack;
};

// A record with only the kind, labels and direction that follow from its name. Any API or operator
// is a KIND_FUNCTION. InvalidArgument for a name that is none of msprobe's.
absl::StatusOr<DumpRecord> RecordNamed(std::string_view name);

// Adds the values of the entry. InvalidArgument, saying what is wrong, if they are malformed.
absl::Status ReadValues(const Json& entry, DumpRecord& record);

// Sets what makes `parent` the call's parent in construct.json. Comes after ReadValues.
void SetParent(std::string_view parent, v1::Call& call);

// The reverse of FrameText.
v1::Frame ReadFrame(std::string_view text);

}  // namespace probe
