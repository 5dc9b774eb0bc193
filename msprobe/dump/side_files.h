// stack.json and construct.json, which say more about the records of dump.json by their names.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "msprobe/dump/json_stream.h"
#include "probe/v1/record.pb.h"

namespace probe {

// Where in a file each name's value lies, at 16 bytes for a name. Not thread-safe.
class NameIndex {
 public:
  struct Entry {
    uint64_t hash = 0;
    uint64_t offset : 63 = 0;
    uint64_t found : 1 = 0;
  };

  void Add(std::string_view name, uint64_t offset);
  // Gives the `count` names that were added last this offset.
  void Move(size_t count, uint64_t offset);
  void Finish();
  // Null if there is none.
  Entry* Find(std::string_view name);

 private:
  std::vector<Entry> entries_;
};

// A missing file is an empty one. Not thread-safe.
class StackIndex {
 public:
  using Stack = std::shared_ptr<const std::vector<v1::Frame>>;

  StackIndex(const std::filesystem::path& path, bool keep_names);

  // Of what has been read so far.
  absl::Status status() const;
  // Null if it has none for that record.
  Stack Find(std::string_view name);
  // Gives, one by one, the names that it was told to keep.
  bool NextName(std::string& name);

 private:
  std::deque<std::string> names_;
  JsonStream values_;
  absl::Status status_;
  NameIndex index_;
  absl::flat_hash_map<uint64_t, Stack> recent_;
};

// A missing file is an empty one. Not thread-safe.
class ParentIndex {
 public:
  explicit ParentIndex(const std::filesystem::path& path);

  const absl::Status& status() const { return status_; }
  // Does nothing if the file does not list the record.
  void SetParentOf(std::string_view name, v1::Call& call);
  // Gives, one by one, the names that SetParentOf was not asked about.
  bool NextUnasked(std::string& name);

 private:
  JsonStream values_;
  JsonStream names_;
  bool more_names_;
  absl::Status status_;
  NameIndex index_;
};

}  // namespace probe
