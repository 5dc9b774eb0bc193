#include "client/transport/dictionary.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/record/record.h"

namespace probe {
namespace {

constexpr size_t kMaxNameBytes = 4096;
constexpr int kMaxDefinitions = 4096;

// Puts a digest in the place of the middle. Records are told apart by their names, so two modules
// whose paths differ only past the limit would otherwise become one.
std::string Shortened(std::string_view text) {
  constexpr size_t kKeptAtEachEnd = 2000;
  return absl::StrCat(text.substr(0, kKeptAtEachEnd), "~",
                      absl::BytesToHexString(View(DigestOf(text))), "~",
                      text.substr(text.size() - kKeptAtEachEnd));
}

}  // namespace

uint32_t Dictionary::Intern(std::string_view text) {
  if (text.size() > kMaxNameBytes) return Intern(Shortened(text));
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

const std::string& Dictionary::Text(uint32_t id) const {
  static const auto* const none = new std::string;
  absl::MutexLock lock(mu_);
  return id == 0 || id > names_.size() ? *none : names_[id - 1];
}

void Dictionary::Describe(uint32_t frame, v1::Frame& out) const {
  const probe_frame& from = frames_[frame - 1];
  out.set_id(frame);
  out.set_caller(from.caller);
  out.mutable_file()->set_id(from.file);
  out.mutable_function()->set_id(from.function);
  out.set_line(from.line);
  if (from.source != 0) out.mutable_source()->set_id(from.source);
  out.set_library(from.library != 0);
}

std::vector<v1::Frame> Dictionary::Stack(uint32_t frame) const {
  std::vector<v1::Frame> stack;
  for (absl::MutexLock lock(mu_); frame != 0; frame = stack.back().caller()) {
    Describe(frame, stack.emplace_back());
  }
  for (v1::Frame& line : stack) {
    ForEachName(line, [this](v1::Name& name) { name.set_text(ValidUtf8(Text(name.id()))); });
  }
  return stack;
}

void Dictionary::DefineUsed(Used& used, v1::Batch& batch) const {
  v1::Dictionary& out = *batch.mutable_dictionary();
  const auto define = [&](const v1::Name& name) {
    if (name.id() == 0 || !used.names.insert(name.id()).second) return;
    v1::Name& definition = *out.add_names();
    definition.set_id(name.id());
    definition.set_text(ValidUtf8(Text(name.id())));
  };
  for (v1::Entry& entry : *batch.mutable_entries()) {
    if (!entry.has_call()) continue;
    ForEachName(*entry.mutable_call(), define);
    for (uint32_t id = entry.call().frame(); id != 0 && used.frames.insert(id).second;) {
      v1::Frame& frame = *out.add_frames();
      {
        absl::MutexLock lock(mu_);
        Describe(id, frame);
      }
      ForEachName(frame, define);
      id = frame.caller();
    }
  }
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
    Describe(++cursor.frames, *out.add_frames());
  }
  return true;
}

}  // namespace probe
