#include "msprobe/dump/json_reader.h"

#include <array>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace probe {
namespace {

constexpr size_t kMaxDepth = 1000;

struct BareWord {
  std::string_view word;
  double value;
};
constexpr std::array<BareWord, 3> kBareWords = {
    {{"NaN", NAN}, {"Infinity", INFINITY}, {"-Infinity", -INFINITY}}};

// 'h' if `text` begins with the escape of a high surrogate, 'l' of a low one, else 0.
char Surrogate(std::string_view text) {
  if (text.size() < 6 || !text.starts_with("\\u") || absl::ascii_tolower(text[2]) != 'd') return 0;
  const char digit = absl::ascii_tolower(text[3]);
  return digit >= 'c' ? 'l' : digit >= '8' ? 'h' : 0;
}

// Makes strict JSON: each bare word becomes a string that begins with NUL, and each lone surrogate,
// which is how Python writes a path that is not UTF-8, becomes U+FFFD.
std::string Strict(std::string_view text) {
  std::string strict;
  strict.reserve(text.size());
  bool in_string = false;
  while (true) {
    const size_t plain = std::min(text.find_first_of(in_string ? "\"\\" : "\"NI-"), text.size());
    strict += text.substr(0, plain);
    text.remove_prefix(plain);
    if (text.empty()) return strict;
    std::string_view taken = text.substr(0, text[0] == '\\' ? 2 : 1);
    std::string replacement;
    if (text[0] == '"') in_string = !in_string;
    if (const char half = Surrogate(text); half != 0) {
      const bool paired = half == 'h' && Surrogate(text.substr(6)) == 'l';
      taken = text.substr(0, paired ? 12 : 6);
      if (!paired) replacement = "\\ufffd";
    }
    for (const BareWord& bare : kBareWords) {
      if (!text.starts_with(bare.word)) continue;
      taken = bare.word;
      replacement = absl::StrCat("\"\\u0000", bare.word, "\"");
    }
    strict += replacement.empty() ? taken : replacement;
    text.remove_prefix(taken.size());
  }
}

// Unlike the library's own builder, it appends a key without searching for it.
class Builder : public Json::json_sax_t {
 public:
  explicit Builder(Json& document) : document_(document) {}

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string&) override { return Add(value); }
  bool binary(binary_t&) override { return false; }
  bool string(std::string& text) override {
    for (const BareWord& bare : kBareWords) {
      if (text.starts_with('\0') && text.substr(1) == bare.word) return Add(bare.value);
    }
    return Add(std::move(text));
  }
  bool key(std::string& text) override { return key_ = std::move(text), true; }
  bool start_object(size_t) override { return Open(Json::value_t::object); }
  bool start_array(size_t) override { return Open(Json::value_t::array); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view text = error.what();
    problem_ = text.substr(text.find("] ") + 2, 200);
    return false;
  }

  // Closes what is still open, less the entry that was under way.
  absl::Status Abandon(size_t entry_depth) {
    if (open_.size() > entry_depth) open_.resize(entry_depth);
    while (!open_.empty()) Close();
    return absl::DataLossError(problem_);
  }

 private:
  // An ordered_json object copies its values whenever it grows, so they gather here first.
  struct Container {
    std::string key;
    Json::value_t type = Json::value_t::null;
    std::vector<std::pair<std::string, Json>> items;
  };

  bool Add(Json value) {
    if (open_.empty()) return document_ = std::move(value), true;
    open_.back().items.emplace_back(std::exchange(key_, {}), std::move(value));
    return true;
  }

  bool Open(Json::value_t type) {
    open_.push_back({std::exchange(key_, {}), type});
    if (open_.size() > kMaxDepth) problem_ = "its values are nested too deep";
    return problem_.empty();
  }

  bool Close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    Json value(container.type);
    if (value.is_object()) value.get_ref<Json::object_t&>().reserve(container.items.size());
    for (auto& [key, item] : container.items) {
      if (value.is_object()) {
        value.get_ref<Json::object_t&>().emplace_back(std::move(key), std::move(item));
      } else {
        value.push_back(std::move(item));
      }
    }
    key_ = std::move(container.key);
    return Add(std::move(value));
  }

  Json& document_;
  std::vector<Container> open_;
  std::string key_;
  std::string problem_;
};

}  // namespace

absl::Status ReadJson(std::string_view text, size_t entry_depth, Json& document) {
  Builder builder(document);
  return Json::sax_parse(Strict(text), &builder) ? absl::OkStatus() : builder.Abandon(entry_depth);
}

const Json& Member(const Json& object, std::string_view key) {
  static const Json* const kNull = new Json();
  const auto found = object.find(key);
  return found == object.end() ? *kNull : *found;
}

std::string_view TextOf(const Json& value) {
  return value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : "";
}

}  // namespace probe
