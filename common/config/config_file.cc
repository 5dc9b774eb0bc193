#include "common/config/config_file.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#define JSON_DIAGNOSTIC_POSITIONS 1
#include <nlohmann/json.hpp>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/text.h"
#include "common/config/config_text.h"

namespace probe {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxDepth = 64;
// Each warning costs a pass over the file, and nobody reads more.
constexpr size_t kMaxWarnings = 50;
// A rule takes far more memory than its text, and each call is held against every rule.
constexpr size_t kMaxRules = 10'000;
// No key of probe's is nearly as long, and a message shows no more of a key.
constexpr size_t kLongKey = 200;

int64_t LineAt(std::string_view text, size_t position) {
  return 1 + std::ranges::count(text.substr(0, position), '\n');
}

// Lets an error say how far the parser has read.
struct CountingIterator {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;
  reference operator*() const { return *at; }
  CountingIterator& operator++() {
    *furthest = ++at;
    return *this;
  }
  bool operator==(const CountingIterator& other) const { return at == other.at; }
  const char* at;
  const char** furthest;
};

// Finds what the parser itself would let through: repeated keys, and nesting without limit. The
// parser's callback could do so too, but with one it takes quadratic time over many objects.
class SyntaxCheck final : public Json::json_sax_t {
 public:
  const std::string& problem() const { return problem_; }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool string(std::string&) override { return true; }
  bool start_object(size_t) override { return Open(); }
  bool start_array(size_t) override { return Open(); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }
  bool key(std::string& key) override {
    if (keys_.back().insert(key).second) return true;
    problem_ = absl::StrCat("\"", key.substr(0, kLongKey), "\" appears twice; keep one");
    return false;
  }
  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    const std::string_view what = error.what();
    const size_t dash = what.find(" - ");
    problem_ =
        absl::StrCat("not valid JSON: ", FirstLine(what.substr(dash == what.npos ? 0 : dash + 3)));
    return false;
  }

 private:
  bool Open() {
    keys_.emplace_back();
    if (keys_.size() > kMaxDepth) problem_ = "values are nested too deeply";
    return problem_.empty();
  }
  bool Close() {
    keys_.pop_back();
    return true;
  }

  std::vector<std::set<std::string>> keys_;  // Of each value that is open.
  std::string problem_;
};

std::optional<int64_t> WholeNumber(const Json& value) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (number != std::floor(number) || std::abs(number) > 0x1p62) return std::nullopt;
  return value.get<int64_t>();
}

}  // namespace

std::optional<Selection::Range> Selection::ParseRange(std::string_view text) {
  const std::vector<std::string_view> ends = absl::StrSplit(text, '-');
  Range range{};
  if (ends.size() > 2 || !absl::SimpleAtoi(ends.front(), &range.first) ||
      !absl::SimpleAtoi(ends.back(), &range.last) || range.first > range.last) {
    return std::nullopt;
  }
  return range;
}

bool Selection::Contains(int64_t number) const {
  return ranges.empty() || std::ranges::any_of(ranges, [number](const Range& range) {
           return range.first <= number && number <= range.last;
         });
}

struct ConfigObject::Node {
  const Json* json;
  std::string path;  // "tensor.", or empty at the top.
  // It is an entry of a list of rules, or part of one.
  bool in_rule = false;
  std::set<std::string> known;

  const Json* Find(const std::string& key) {
    known.insert(key);
    const auto found = json->find(key);
    return found == json->end() || found->is_null() ? nullptr : &*found;
  }
};

struct ConfigObject::File {
  std::string origin;
  std::string text;
  Json root;
  const Json empty = Json::object();
  std::deque<Node> nodes;
  std::set<std::string> rule_lists;  // The keys that Objects was asked for.
  absl::Status error;
  std::vector<std::string> warnings;
  uint64_t further_warnings = 0;

  // For a key that `node` does not know, says which key was probably meant, if any.
  std::string Hint(const Node& node, const std::string& key) const {
    for (const Node& other : nodes) {
      if (!other.known.contains(key)) continue;
      return other.path.empty() ? "; it belongs at the top level"
                                : absl::StrCat("; did you mean \"", other.path, key, "\"?");
    }
    const std::vector<std::string> known(node.known.begin(), node.known.end());
    if (const auto nearest = key.size() < kLongKey ? Nearest(key, known) : std::nullopt) {
      return absl::StrCat("; did you mean \"", *nearest, "\"?");
    }
    return node.in_rule ? "; the keys here are " + absl::StrJoin(known, ", ") : "";
  }
};

absl::StatusOr<ConfigObject> ConfigObject::Load(const std::string& path) {
  ABSL_ASSIGN_OR_RETURN(const std::string text, ReadConfigText(path));
  return Parse(text, path);
}

absl::StatusOr<ConfigObject> ConfigObject::Parse(std::string_view text, const std::string& origin) {
  if (text.size() > kMaxConfigBytes) return ConfigTooLarge(origin);
  auto file = std::make_shared<File>();
  file->origin = origin;
  file->text = text;
  const char* begin = file->text.data();
  const char* furthest = begin;
  const auto invalid = [&](std::string_view problem) {
    const size_t position = std::max<std::ptrdiff_t>(furthest - begin - 1, 0);
    return absl::InvalidArgumentError(
        absl::StrCat(origin, ":", LineAt(file->text, position), ": ", Printable(problem)));
  };
  if (absl::StripAsciiWhitespace(file->text).empty()) return invalid("the file is empty");
  if (SyntaxCheck check;
      !Json::sax_parse(CountingIterator{begin, &furthest},
                       CountingIterator{begin + file->text.size(), &furthest}, &check,
                       Json::input_format_t::json, /*strict=*/true, /*ignore_comments=*/true)) {
    // The commonest slip of all, of which the parser names only the bracket.
    const std::string_view read(begin, furthest);
    const bool comma =
        (read.ends_with('}') || read.ends_with(']')) &&
        absl::StripTrailingAsciiWhitespace(read.substr(0, read.size() - 1)).ends_with(',');
    return invalid(comma ? absl::StrCat("not valid JSON: remove the comma before '",
                                        read.substr(read.size() - 1), "'")
                         : check.problem());
  }
  file->root =
      Json::parse(file->text, nullptr, /*allow_exceptions=*/false, /*ignore_comments=*/true);
  if (!file->root.is_object()) return invalid("the file must hold one JSON object");
  Node* top = &file->nodes.emplace_back(Node{&file->root});
  return ConfigObject(std::move(file), top);
}

std::string ConfigObject::Describe(const std::string& key, std::string_view problem) const {
  const auto found = node_->json->find(key);
  const size_t position = (found == node_->json->end() ? *node_->json : *found).start_pos();
  const std::string line =
      position == std::string::npos ? "" : absl::StrCat(":", LineAt(file_->text, position));
  return Printable(absl::StrCat(file_->origin, line, ": \"", node_->path.substr(0, kLongKey),
                                key.substr(0, kLongKey), "\" ", problem));
}

void ConfigObject::Reject(const std::string& key, std::string_view problem) {
  if (file_->error.ok()) file_->error = absl::InvalidArgumentError(Describe(key, problem));
}

void ConfigObject::RejectValue(const std::string& key, std::string_view expected) {
  Reject(key, absl::StrCat("must be ", expected, ", not ", node_->Find(key)->dump().substr(0, 80)));
}

void ConfigObject::Warn(const std::string& key, std::string_view problem) {
  if (file_->warnings.size() < kMaxWarnings) {
    file_->warnings.push_back(Describe(key, problem));
  } else {
    ++file_->further_warnings;
  }
}

void ConfigObject::Allow(const std::vector<std::string>& keys) {
  node_->known.insert(keys.begin(), keys.end());
}

bool ConfigObject::Has(const std::string& key) { return node_->Find(key) != nullptr; }

std::string ConfigObject::String(const std::string& key, const std::string& fallback) {
  const Json* value = node_->Find(key);
  const bool blank = value == nullptr || (value->is_string() && value->get<std::string>().empty());
  if (blank && node_->in_rule && node_->json->contains(key)) {
    Reject(key, "is empty; give it a value, or leave the key out");
    return fallback;
  }
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  if (value != nullptr) RejectValue(key, "a string");
  return fallback;
}

std::string ConfigObject::Choice(const std::string& key, const std::vector<std::string>& choices) {
  std::string value = String(key, choices.front());
  if (std::ranges::count(choices, value) > 0) return value;
  RejectValue(key, absl::StrCat("one of ", absl::StrJoin(choices, ", ")));
  return choices.front();
}

bool ConfigObject::Boolean(const std::string& key, bool fallback) {
  const Json* value = node_->Find(key);
  if (value != nullptr && value->is_boolean()) return value->get<bool>();
  if (value != nullptr) RejectValue(key, "true or false");
  return fallback;
}

int64_t ConfigObject::Integer(const std::string& key, int64_t fallback, int64_t least,
                              int64_t most) {
  const Json* value = node_->Find(key);
  if (value == nullptr) return fallback;
  const std::optional<int64_t> number = WholeNumber(*value);
  // msprobe's templates spell "unset" as the fallback, such as a port of -1.
  if (number && (*number == fallback || (least <= *number && *number <= most))) return *number;
  RejectValue(key, absl::StrCat("an integer from ", least, " to ", most));
  return fallback;
}

std::optional<double> ConfigObject::Number(const std::string& key) {
  const Json* value = node_->Find(key);
  if (value != nullptr && value->is_number() && *value >= 0) return value->get<double>();
  if (value != nullptr) RejectValue(key, "a number, 0 or more");
  return std::nullopt;
}

std::vector<std::string> ConfigObject::Strings(const std::string& key) {
  const Json* value = node_->Find(key);
  if (value == nullptr) return {};
  if (value->is_array() && std::ranges::all_of(*value, &Json::is_string)) return *value;
  RejectValue(key, "a list of strings");
  return {};
}

std::string ConfigObject::Text(const std::string& key, const std::string& fallback) {
  const Json* value = node_->Find(key);
  return value == nullptr ? fallback : value->dump();
}

Selection ConfigObject::Ranges(const std::string& key) {
  const Json* value = node_->Find(key);
  if (value == nullptr) return {};
  Selection selection;
  for (const Json& item : *value) {
    const std::optional<int64_t> number = WholeNumber(item);
    if (const auto range = Selection::ParseRange(number             ? absl::StrCat(*number)
                                                 : item.is_string() ? item.get<std::string>()
                                                                    : "")) {
      selection.ranges.push_back(*range);
    }
  }
  if (!value->is_array() || selection.ranges.size() != value->size()) {
    RejectValue(key, R"(a list of integers and ranges, such as [0, "4-6"])");
  }
  std::ranges::sort(selection.ranges, {}, &Selection::Range::first);
  return selection;
}

ConfigObject ConfigObject::Object(const std::string& key) {
  const Json* value = node_->Find(key);
  if (value != nullptr && !value->is_object()) RejectValue(key, "an object");
  if (value == nullptr || !value->is_object()) value = &file_->empty;
  return {file_, &file_->nodes.emplace_back(
                     Node{value, absl::StrCat(node_->path, key, "."), node_->in_rule})};
}

std::vector<ConfigObject> ConfigObject::Objects(const std::string& key) {
  file_->rule_lists.insert(key);
  const Json* value = node_->Find(key);
  if (value == nullptr) return {};
  if (!value->is_array() || !std::ranges::all_of(*value, &Json::is_object)) {
    RejectValue(key, "a list of objects");
    return {};
  }
  if (value->size() > kMaxRules) {
    Reject(key,
           absl::StrCat("has more than ", WithCommas(kMaxRules), " entries, which is the limit"));
    return {};
  }
  std::vector<ConfigObject> objects;
  for (const Json& item : *value) {
    const std::string path = absl::StrCat(node_->path, key, "[", objects.size(), "].");
    objects.push_back({file_, &file_->nodes.emplace_back(Node{&item, path, /*in_rule=*/true})});
  }
  return objects;
}

absl::Status ConfigObject::Finish(std::vector<std::string>& warnings) {
  const std::vector<std::string> lists(file_->rule_lists.begin(), file_->rule_lists.end());
  for (Node& node : file_->nodes) {
    ConfigObject object(file_, &node);
    for (const auto& [key, value] : node.json->items()) {
      if (node.known.contains(key)) continue;
      // Without one of its keys a rule applies to more than was meant, and without its list not at
      // all. Either way a fault might pass.
      const bool fatal = node.in_rule || (value.is_structured() && key.size() < kLongKey &&
                                          Nearest(key, lists).has_value());
      const bool shown = fatal ? file_->error.ok() : file_->warnings.size() < kMaxWarnings;
      const std::string hint = shown ? file_->Hint(node, key) : "";
      fatal ? object.Reject(key, "is not a known key" + hint)
            : object.Warn(key, "is not a known key and is ignored" + hint);
    }
  }
  warnings.insert(warnings.end(), file_->warnings.begin(), file_->warnings.end());
  if (file_->further_warnings > 0) {
    warnings.push_back(absl::StrCat(Printable(file_->origin), ": and ",
                                    Counted(file_->further_warnings, "more warning")));
  }
  return file_->error;
}

}  // namespace probe
