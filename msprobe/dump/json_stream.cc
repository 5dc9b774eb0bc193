#include "msprobe/dump/json_stream.h"

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBufferBytes = 64 << 10;

constexpr const char* kInString = "\"\\";
constexpr const char* kInContainer = "\"{}[]";
constexpr const char* kAfterWord = "\"{}[],: \t\r\n";

uint64_t LineAt(const fs::path& path, uint64_t offset) {
  std::ifstream file(path, std::ios::binary);
  uint64_t line = 1;
  for (std::istreambuf_iterator<char> c(file), end; c != end && offset > 0; ++c, --offset) {
    line += *c == '\n';
  }
  return line;
}

}  // namespace

JsonStream::JsonStream(const fs::path& path) : path_(path) {
  // Reading a pipe or a device might never end.
  if (std::error_code ignored; fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    status_ = absl::InvalidArgumentError(path.string() + " is not a regular file");
    return;
  }
  file_.open(path, std::ios::binary);
  if (!file_) status_ = absl::ErrnoToStatus(errno, "cannot read " + path.string());
}

bool JsonStream::Fail(uint64_t offset, std::string_view reason) {
  if (!status_.ok()) return false;
  status_ = absl::DataLossError(
      absl::StrCat(path_.string(), " is cut short or damaged, and was read only up to line ",
                   LineAt(path_, offset), ": ", reason));
  return false;
}

bool JsonStream::Fill() {
  if (at_ < buffer_.size()) return true;
  buffer_offset_ += std::exchange(at_, 0);
  buffer_.resize(kBufferBytes);
  file_.read(buffer_.data(), kBufferBytes);
  buffer_.resize(file_.gcount());
  return !buffer_.empty();
}

void JsonStream::Seek(uint64_t offset) {
  open_.clear();
  if (offset >= buffer_offset_ && offset - buffer_offset_ < buffer_.size()) {
    at_ = offset - buffer_offset_;
    return;
  }
  file_.clear();
  file_.seekg(static_cast<std::streamoff>(offset));
  buffer_.clear();
  buffer_offset_ = offset;
  at_ = 0;
}

char JsonStream::Peek() {
  for (; status_.ok() && Fill(); ++at_) {
    if (!absl::ascii_isspace(buffer_[at_])) return buffer_[at_];
  }
  return 0;
}

bool JsonStream::Enter(char bracket) {
  if (Peek() != bracket) return false;
  ++at_;
  open_.push_back({bracket == '{' ? '}' : ']'});
  return true;
}

bool JsonStream::Next() {
  const char next = Peek();
  Container& container = open_.back();
  if (next == container.closer) {
    ++at_;
    open_.pop_back();
    return false;
  }
  if (next == 0) return Fail(offset(), "it ends early");
  if (!std::exchange(container.empty, false)) {
    if (next != ',') return Fail(offset(), "a comma is missing");
    ++at_;
  }
  if (container.closer == ']') return true;
  if (Peek() != '"') return Fail(offset(), "a key is missing");
  if (!Pass(&text_)) return false;
  const auto plain = [](unsigned char c) { return c >= ' ' && c < 0x80 && c != '\\'; };
  if (std::ranges::all_of(text_, plain)) {
    key_.assign(text_, 1, text_.size() - 2);
  } else if (Json key; Parse(text_, key)) {
    key_ = TextOf(key);
  }
  if (Peek() != ':') return Fail(offset(), "a colon is missing");
  ++at_;
  return true;
}

bool JsonStream::Pass(std::string* text) {
  if (text != nullptr) text->clear();
  const char first = Peek();
  const bool word = first != '"' && first != '{' && first != '[';
  if (first == 0 || (word && std::strchr(kAfterWord, first) != nullptr)) {
    return Fail(offset(), "a value is missing");
  }
  uint64_t depth = 0;
  bool in_string = false;
  bool escaped = false;
  bool whole = false;
  while (!whole && Fill()) {
    const char* const begin = buffer_.data() + at_;
    const char* const end = buffer_.data() + buffer_.size();
    const char* next = begin;
    while (!whole && next != end) {
      if (std::exchange(escaped, false) && ++next == end) break;
      // A NUL stops the search too: the one that ends `buffer_`, or one in a damaged file.
      next += std::strcspn(next, word ? kAfterWord : in_string ? kInString : kInContainer);
      if (next == end) break;
      if (!word) {
        const char c = *next++;
        escaped = c == '\\';
        in_string ^= c == '"';
        depth += (c == '{' || c == '[') - (c == '}' || c == ']');
      }
      whole = depth == 0 && !in_string;
    }
    if (text != nullptr) text->append(begin, next);
    at_ += next - begin;
  }
  return whole || (word && open_.empty()) || Fail(offset(), "it ends early");
}

bool JsonStream::Parse(std::string_view text, Json& value) {
  const absl::Status read = ReadJson(text, 0, value);
  if (read.ok()) return true;
  // The parser's own place counts from the start of the value.
  const size_t place = read.message().find(": ");
  return Fail(offset() - text.size(),
              read.message().substr(place == std::string_view::npos ? 0 : place + 2));
}

bool JsonStream::Read(Json& value) { return Pass(&text_) && Parse(text_, value); }

}  // namespace probe
