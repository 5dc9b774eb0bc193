// Reads the JSON files that users type, with errors that name the file, the line and the key.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace probe {

// Ranks or steps, as sorted ranges. Empty means all.
struct Selection {
  struct Range {
    int64_t first;
    int64_t last;
  };
  std::vector<Range> ranges;

  // Parses "7" or "4-6".
  static std::optional<Range> ParseRange(std::string_view text);
  bool Contains(int64_t number) const;
};

// A JSON object of a config file. Reading never fails at once: a getter returns its fallback, the
// first error is kept, and Finish reports it. A null value counts as absent. Not thread-safe.
class ConfigObject {
 public:
  // Accepts UTF-8 or UTF-16, with or without a byte order mark. A repeated key is an error.
  static absl::StatusOr<ConfigObject> Load(const std::string& path);
  // `text` is in UTF-8, and `origin` stands for the file's name in messages.
  static absl::StatusOr<ConfigObject> Parse(std::string_view text, const std::string& origin);

  bool Has(const std::string& key);
  std::string String(const std::string& key, const std::string& fallback = "");
  // One of `choices`, the first by default.
  std::string Choice(const std::string& key, const std::vector<std::string>& choices);
  bool Boolean(const std::string& key, bool fallback);
  int64_t Integer(const std::string& key, int64_t fallback, int64_t least, int64_t most);
  // Not negative.
  std::optional<double> Number(const std::string& key);
  std::vector<std::string> Strings(const std::string& key);
  // The value, of any type, as JSON.
  std::string Text(const std::string& key, const std::string& fallback);
  // A list of integers and "a-b" ranges.
  Selection Ranges(const std::string& key);
  ConfigObject Object(const std::string& key);  // Empty if absent.
  // A list of rules. In a rule an unknown key is an error, and so is a String that is null or "".
  std::vector<ConfigObject> Objects(const std::string& key);

  // Marks keys as known without reading them.
  void Allow(const std::vector<std::string>& keys);
  // Records a problem with `key`, in words that follow its name.
  void Reject(const std::string& key, std::string_view problem);
  void Warn(const std::string& key, std::string_view problem);

  // Returns the first error in the whole file. Appends the warnings to `warnings`, among them one
  // for each key that nobody asked for, with the nearest key that somebody did.
  absl::Status Finish(std::vector<std::string>& warnings);

 private:
  struct File;
  struct Node;
  ConfigObject(std::shared_ptr<File> file, Node* node) : file_(std::move(file)), node_(node) {}
  std::string Describe(const std::string& key, std::string_view problem) const;
  void RejectValue(const std::string& key, std::string_view expected);

  std::shared_ptr<File> file_;
  Node* node_;
};

}  // namespace probe
