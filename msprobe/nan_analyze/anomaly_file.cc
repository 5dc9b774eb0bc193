#include "msprobe/nan_analyze/anomaly_file.h"

#include <map>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/base/files.h"
#include "common/record/record_names.h"
#include "msprobe/dump/record_text.h"

namespace probe {
namespace {

// The call as dump.json has it, without its files.
std::string DataInfo(v1::Call call) {
  for (v1::Tensor& tensor : *call.mutable_tensors()) tensor.clear_content();
  TensorFolder no_folder("");
  const auto no_chunks = [](auto, auto) { return absl::OkStatus(); };
  LeafWriter leaves(call, RecordName(call), no_folder, no_chunks);
  if (call.kind() != v1::Call::KIND_PARAMETER_GRADIENTS && call.kind() != v1::Call::KIND_SAVED) {
    return RecordText(call, leaves);
  }
  MergedRecord merged;
  merged.Add(call, leaves);
  return merged.Text();
}

void Write(const v1::NanOrigin& origin, JsonText& out) {
  // msprobe knows an operator by its API.
  const v1::CallPlace& place = origin.place();
  const std::string& name = place.api().empty() ? place.name() : place.api();
  out.Open('{');
  out.Key("op_name").String(name);
  out.Key("data_info").Raw(DataInfo(origin.call()));
  out.Key("construct_info").Open('[');
  for (const std::string& ancestor : origin.ancestors()) out.String(ancestor);
  out.String(name);
  out.Close(']');
  out.Key("stack_info").Open(origin.stack().empty() ? '{' : '[');
  for (const v1::Frame& frame : origin.stack()) {
    if (!frame.source().text().empty()) out.String(FrameText(frame));
  }
  out.Close(origin.stack().empty() ? '}' : ']');
  out.Close('}');
}

}  // namespace

absl::StatusOr<std::filesystem::path> WriteAnomalyFile(const std::filesystem::path& folder,
                                                       const v1::FindFirstNanResponse& found) {
  std::map<uint32_t, std::vector<const v1::NanOrigin*>> by_rank;
  for (const v1::NanOrigin& origin : found.origins())
    by_rank[origin.place().rank()].push_back(&origin);
  JsonText out;
  out.Open('{');
  for (const auto& [rank, origins] : by_rank) {
    out.Key(absl::StrCat("rank_", rank)).Open('[');
    for (const v1::NanOrigin* origin : origins) Write(*origin, out);
    out.Close(']');
  }
  out.Close('}');
  std::filesystem::path path =
      folder / absl::StrCat("anomaly_analyze_", absl::ToUnixNanos(absl::Now()), ".json");
  ABSL_RETURN_IF_ERROR(MakeFolder(folder));
  ABSL_RETURN_IF_ERROR(WriteFile(path, out.Take()));
  return path;
}

}  // namespace probe
