// The text of one record of dump.json or debug.json.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "msprobe/dump/leaf_writer.h"

namespace probe {

// A record stands in the file's object, and in its "data".
inline constexpr int kRecordDepth = 2;

// For a call of any kind but parameter gradients and saved values.
std::string RecordText(const v1::Call& call, LeafWriter& leaves);

// A record that several calls fill in: parameter gradients, or a saved value. Of the calls that
// give a leaf other than None, the one with the highest sequence number counts.
class MergedRecord {
 public:
  void Add(const v1::Call& call, LeafWriter& leaves);
  std::string Text() const;

 private:
  struct Node {
    std::string key;
    char bracket = 0;  // 0 for a leaf.
    std::vector<Node> children;
    std::string text = "null";
    uint64_t sequence = 0;

    Node& Child(char container, std::string_view name, size_t likely_position);
    void Merge(const v1::Value& value, uint64_t from, int depth, LeafWriter& leaves);
    void Write(JsonText& out) const;
  };

  Node root_;
};

}  // namespace probe
