// Writes JSON as Python's json.dump(indent=1) does, bare NaN and Infinity included.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace probe {

// Builds the text of one value, which will stand `depth` containers deep in its file. Inside an
// object, Key comes before each value.
class JsonText {
 public:
  explicit JsonText(int depth = 0) : depth_(depth) {}

  // `bracket` is one of "{[" to open, and of "}]" to close.
  void Open(char bracket);
  void Close(char bracket);
  JsonText& Key(std::string_view key);

  void Null() { Raw("null"); }
  void Boolean(bool value) { Raw(value ? "true" : "false"); }
  void Integer(int64_t value);
  void Real(double value);
  // Bytes that are not UTF-8 become U+FFFD.
  void String(std::string_view text);
  // A value that was built for this depth.
  void Raw(std::string_view text);

  int depth() const { return depth_; }
  std::string Take() { return std::move(text_); }

 private:
  void NewLine();

  std::string text_;
  int depth_;
  bool continues_line_ = true;
  bool container_empty_ = true;
};

}  // namespace probe
