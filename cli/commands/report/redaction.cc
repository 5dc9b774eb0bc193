#include "cli/commands/report/redaction.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace probe {
namespace {

constexpr std::string_view kLeftOut = "...";
constexpr std::string_view kPackages = "-packages/";  // After "site" or "dist".

void HideTexts(v1::Value& value) {
  if (value.has_text()) value.mutable_text()->set_text(kLeftOut);
  if (value.has_list()) std::ranges::for_each(*value.mutable_list()->mutable_items(), HideTexts);
  v1::Value::Fields* fields = value.has_dict()          ? value.mutable_dict()
                              : value.has_named_tuple() ? value.mutable_named_tuple()
                                                        : nullptr;
  if (fields == nullptr) return;
  for (v1::Argument& item : *fields->mutable_items()) HideTexts(*item.mutable_value());
}

}  // namespace

std::string WithoutLiterals(std::string_view line) {
  std::string kept;
  for (size_t at = 0; at < line.size() && line[at] != '#';) {
    if (line[at] != '"' && line[at] != '\'') {
      kept += line[at++];
      continue;
    }
    const std::string triple(3, line[at]);
    const std::string_view quote = line.substr(at, line.substr(at).starts_with(triple) ? 3 : 1);
    for (at += quote.size(); at < line.size() && !line.substr(at).starts_with(quote); ++at) {
      if (line[at] == '\\') ++at;
    }
    // The quote may as well end a string that began on an earlier line.
    if (at >= line.size()) return std::string(kLeftOut);
    at += quote.size();
    absl::StrAppend(&kept, quote, kLeftOut, quote);
  }
  return std::string(absl::StripTrailingAsciiWhitespace(kept));
}

void Redaction::Learn(const google::protobuf::RepeatedPtrField<v1::Frame>& stack) {
  for (auto frame = stack.rbegin(); frame != stack.rend() && root_.empty(); ++frame) {
    const std::string& file = frame->file().text();
    if (frame->library() || !file.starts_with('/') || file.find(kPackages) != std::string::npos)
      continue;
    // The root of the file system would hide nothing.
    if (const size_t slash = file.rfind('/'); slash > 0) root_ = file.substr(0, slash + 1);
  }
}

std::string Redaction::Path(std::string_view path) const {
  if (off_ || !path.starts_with('/')) return std::string(path);
  if (const size_t at = path.rfind(kPackages); at != std::string_view::npos) {
    return std::string(path.substr(at + kPackages.size()));
  }
  const bool within = !root_.empty() && path.starts_with(root_);
  return std::string(path.substr(within ? root_.size() : path.rfind('/') + 1));
}

v1::GetCallResponse Redaction::Call(v1::GetCallResponse found) const {
  if (off_) return found;
  for (v1::Frame& frame : *found.mutable_stack()) {
    frame.mutable_file()->set_text(Path(frame.file().text()));
    if (frame.has_source())
      frame.mutable_source()->set_text(WithoutLiterals(frame.source().text()));
  }
  // The strings that torch's own operators take are modes, such as "mean", which a vendor needs.
  if (!found.call().op().name().text().starts_with("aten::")) {
    for (v1::Argument& argument : *found.mutable_call()->mutable_arguments())
      HideTexts(*argument.mutable_value());
  }
  return found;
}

}  // namespace probe
