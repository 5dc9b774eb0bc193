#include "msprobe/dump/side_files.h"

#include <algorithm>
#include <ranges>

#include "absl/hash/hash.h"
#include "absl/strings/ascii.h"
#include "msprobe/dump/record_reader.h"

namespace probe {
namespace {

constexpr size_t kRecentStacks = 2000;
// A deeper stack loses its outermost frames, as it does when a server reads it.
constexpr size_t kMaxFrames = 256;

// Visits each member of the file's object, with the stream before its value.
absl::Status ForEachMember(const std::filesystem::path& path,
                           absl::FunctionRef<void(JsonStream&)> visit) {
  JsonStream stream(path);
  if (stream.Enter('{')) {
    while (stream.Next()) visit(stream);
  } else if (Json other; stream.Read(other)) {
    return absl::InvalidArgumentError(path.string() + " is not a JSON object");
  }
  return absl::IsNotFound(stream.status()) ? absl::OkStatus() : stream.status();
}

// "0": [[name, ...], [line, ...]].
void IndexGroup(JsonStream& stream, NameIndex& index, std::deque<std::string>* kept) {
  if (!stream.Enter('[')) return void(stream.Skip());
  size_t names = 0;
  for (int position = 0; stream.Next(); ++position) {
    if (position == 0 && stream.Enter('[')) {
      for (Json name; stream.Next() && stream.Read(name); ++names) {
        index.Add(TextOf(name), 0);
        if (kept != nullptr) kept->emplace_back(TextOf(name));
      }
      continue;
    }
    const uint64_t offset = stream.offset();
    if (stream.Skip() && position == 1) index.Move(names, offset);
  }
}

}  // namespace

void NameIndex::Add(std::string_view name, uint64_t offset) {
  entries_.push_back({absl::HashOf(name), offset});
}

void NameIndex::Move(size_t count, uint64_t offset) {
  for (Entry& entry : entries_ | std::views::drop(entries_.size() - count)) entry.offset = offset;
}

void NameIndex::Finish() {
  // No value begins a file, so that offset is of a name whose value was cut off.
  std::erase_if(entries_, [](const Entry& entry) { return entry.offset == 0; });
  std::ranges::sort(entries_, {}, &Entry::hash);
}

NameIndex::Entry* NameIndex::Find(std::string_view name) {
  const uint64_t hash = absl::HashOf(name);
  const auto found = std::ranges::lower_bound(entries_, hash, {}, &Entry::hash);
  return found != entries_.end() && found->hash == hash ? &*found : nullptr;
}

StackIndex::StackIndex(const std::filesystem::path& path, bool keep_names) : values_(path) {
  std::optional<bool> grouped;
  status_ = ForEachMember(path, [&](JsonStream& stream) {
    if (!grouped) grouped = std::ranges::all_of(stream.key(), absl::ascii_isdigit);
    if (*grouped) return IndexGroup(stream, index_, keep_names ? &names_ : nullptr);
    if (keep_names) names_.push_back(stream.key());
    const uint64_t offset = stream.offset();
    if (stream.Skip()) index_.Add(stream.key(), offset);
  });
  index_.Finish();
}

bool StackIndex::NextName(std::string& name) {
  if (names_.empty()) return false;
  name = std::move(names_.front());
  names_.pop_front();
  return true;
}

absl::Status StackIndex::status() const {
  return status_.ok() && absl::IsDataLoss(values_.status()) ? values_.status() : status_;
}

StackIndex::Stack StackIndex::Find(std::string_view name) {
  const NameIndex::Entry* entry = index_.Find(name);
  if (entry == nullptr) return nullptr;
  const uint64_t offset = entry->offset;
  if (const auto known = recent_.find(offset); known != recent_.end()) return known->second;
  values_.Seek(offset);
  if (!values_.Enter('[')) return nullptr;
  const auto frames = std::make_shared<std::vector<v1::Frame>>();
  for (Json line; frames->size() < kMaxFrames && values_.Next() && values_.Read(line);) {
    frames->push_back(ReadFrame(TextOf(line)));
  }
  if (!values_.status().ok()) return nullptr;
  if (recent_.size() == kRecentStacks) recent_.clear();
  return recent_[offset] = frames;
}

ParentIndex::ParentIndex(const std::filesystem::path& path)
    : values_(path), names_(path), more_names_(names_.Enter('{')) {
  status_ = ForEachMember(path, [&](JsonStream& stream) {
    const uint64_t offset = stream.offset();
    if (stream.Skip()) index_.Add(stream.key(), offset);
  });
  index_.Finish();
}

void ParentIndex::SetParentOf(std::string_view name, v1::Call& call) {
  NameIndex::Entry* entry = index_.Find(name);
  if (entry == nullptr) return;
  entry->found = 1;
  values_.Seek(entry->offset);
  Json value;
  if (!values_.Read(value)) return status_.Update(values_.status());
  // Under Megatron it is the parent and a micro step.
  SetParent(TextOf(value.is_array() && !value.empty() ? value[0] : value), call);
}

bool ParentIndex::NextUnasked(std::string& name) {
  while (more_names_) {
    more_names_ = names_.Next() && names_.Skip();
    const NameIndex::Entry* entry = more_names_ ? index_.Find(names_.key()) : nullptr;
    if (entry == nullptr || entry->found != 0) continue;
    name = names_.key();
    return true;
  }
  return false;
}

}  // namespace probe
