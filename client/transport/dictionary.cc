#include "client/transport/dictionary.h"

#include "common/text.h"

namespace probe {
namespace {

constexpr size_t kMaxNameBytes = 4096;
constexpr int kMaxDefinitions = 4096;

}  // namespace

uint32_t Dictionary::Intern(std::string_view text) {
  text = text.substr(0, kMaxNameBytes);
  absl::MutexLock lock(mu_);
  if (const auto found = ids_.find(text); found != ids_.end()) return found->second;
  const std::string& kept = names_.emplace_back(text);
  return ids_[kept] = names_.size();
}

uint32_t Dictionary::AddFrame(const probe_frame& frame) {
  absl::MutexLock lock(mu_);
  frames_.push_back(frame);
  return frames_.size();
}

bool Dictionary::Export(Cursor& cursor, v1::Dictionary& out) const {
  absl::MutexLock lock(mu_);
  while (cursor.names < names_.size()) {
    if (out.names_size() == kMaxDefinitions) return false;
    v1::Name& name = *out.add_names();
    name.set_text(ValidUtf8(names_[cursor.names]));
    name.set_id(++cursor.names);
  }
  while (cursor.frames < frames_.size()) {
    if (out.frames_size() == kMaxDefinitions) return false;
    const probe_frame& from = frames_[cursor.frames];
    v1::Frame& frame = *out.add_frames();
    frame.set_id(++cursor.frames);
    frame.set_caller(from.caller);
    frame.mutable_file()->set_id(from.file);
    frame.mutable_function()->set_id(from.function);
    frame.set_line(from.line);
    if (from.source != 0) frame.mutable_source()->set_id(from.source);
    frame.set_library(from.library != 0);
  }
  return true;
}

}  // namespace probe
