// Walks a JSON file of any size, and holds only the value at hand.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "msprobe/dump/json_reader.h"

namespace probe {

// It stands before a value, or between two. After the first error every function returns false.
// Not thread-safe.
class JsonStream {
 public:
  explicit JsonStream(const std::filesystem::path& path);

  // NotFound if there is no such file, and DataLoss if it is damaged. Errors name the file.
  const absl::Status& status() const { return status_; }

  // Goes into the value if it begins with `bracket`, which is '{' or '['; else stays before it.
  bool Enter(char bracket);
  // Goes to the next value of the innermost container, or leaves that and returns false.
  bool Next();
  // Of that value, in an object.
  const std::string& key() const { return key_; }

  bool Read(Json& value);
  // It checks only that brackets and quotes balance.
  bool Skip() { return Pass(nullptr); }

  uint64_t offset() const { return buffer_offset_ + at_; }
  // Goes to a value that was found at `offset`, outside any container.
  void Seek(uint64_t offset);

 private:
  struct Container {
    char closer = 0;
    bool empty = true;
  };

  bool Fill();
  // The next character that is not white space; 0 at the end.
  char Peek();
  bool Pass(std::string* text);
  bool Parse(std::string_view text, Json& value);
  bool Fail(uint64_t offset, std::string_view reason);

  const std::filesystem::path path_;
  std::ifstream file_;
  absl::Status status_;
  std::string buffer_;
  uint64_t buffer_offset_ = 0;
  size_t at_ = 0;
  std::vector<Container> open_;
  std::string key_;
  std::string text_;
};

}  // namespace probe
