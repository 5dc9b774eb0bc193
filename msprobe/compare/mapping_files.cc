#include "msprobe/compare/mapping_files.h"

#include <yaml-cpp/yaml.h>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"
#include "common/config/config_text.h"
#include "common/record/layout.h"

namespace probe {
namespace {

using Pairs = google::protobuf::Map<std::string, std::string>;

class YamlFile {
 public:
  using Visitor = absl::FunctionRef<absl::Status(const YAML::Node& key, const YAML::Node& value)>;

  explicit YamlFile(std::string path, bool needs_values = true)
      : path_(std::move(path)), needs_values_(needs_values) {}

  absl::Status Fault(const YAML::Mark& mark, std::string_view problem) const {
    return absl::InvalidArgumentError(absl::StrCat(path_, ":", mark.line + 1, ": ", problem));
  }

  // Visits the pairs at the top of the file. `form` shows what one should look like.
  absl::Status Read(std::string_view form, Visitor visit) const {
    ABSL_ASSIGN_OR_RETURN(std::string text, ReadConfigText(path_));
    absl::StrReplaceAll({{"\r\n", "\n"}, {"\r", "\n"}}, &text);
    try {
      bool any = false;
      for (const YAML::Node& document : YAML::LoadAll(text)) {
        any |= !document.IsNull();
        if (!document.IsNull()) ABSL_RETURN_IF_ERROR(ForEachPair(document, form, visit));
      }
      if (any) return absl::OkStatus();
      return absl::InvalidArgumentError(absl::StrCat(path_, " is empty; write ", form));
    } catch (const YAML::Exception& error) {
      return Fault(FirstOddLine(text, error.mark),
                   absl::StrCat("this is not YAML (", error.msg, "); write ", form));
    }
  }

  absl::Status ForEachPair(const YAML::Node& map, std::string_view form, Visitor visit) const {
    if (!map.IsMap()) return Fault(map.Mark(), absl::StrCat("this is no pair; write ", form));
    for (const auto& pair : map) {
      if (!pair.first.IsScalar() || (needs_values_ && pair.second.IsNull())) {
        return Fault(pair.first.Mark(), absl::StrCat("this is no pair; write ", form));
      }
      ABSL_RETURN_IF_ERROR(Count(pair.first));
      ABSL_RETURN_IF_ERROR(Count(pair.second));
      ABSL_RETURN_IF_ERROR(visit(pair.first, pair.second));
    }
    return absl::OkStatus();
  }

  // An alias repeats what it stands for, so the limit on size is applied again to what is read.
  absl::Status Count(const YAML::Node& node) const {
    bytes_read_ += 1 + (node.IsScalar() ? node.Scalar().size() : 0);
    return bytes_read_ > kMaxConfigBytes ? ConfigTooLarge(path_ + ", with its aliases written out,")
                                         : absl::OkStatus();
  }

  // `trim` takes off what does not belong to a name.
  absl::Status AddNames(const YAML::Node& key, const YAML::Node& value,
                        std::string_view (*trim)(std::string_view), Pairs& pairs) const {
    if (!value.IsScalar()) return Fault(key.Mark(), key.Scalar() + " must be given one name");
    for (const std::string& name : {key.Scalar(), value.Scalar()}) {
      if (Printable(name) != name) return Fault(key.Mark(), "a name is not UTF-8 text");
    }
    const std::string_view other = trim(value.Scalar());
    // The parser joins an indented line to the one above it.
    if (key.Mark().line != value.Mark().line && absl::StrContains(other, ':')) {
      return Fault(value.Mark(), "a colon needs a space after it");
    }
    const auto [known, added] = pairs.try_emplace(trim(key.Scalar()), other);
    if (added || known->second == other) return absl::OkStatus();
    return Fault(key.Mark(), absl::StrCat(known->first, " is already mapped to ", known->second));
  }

 private:
  // A line that is no pair is reported by the parser only at the next that is one.
  static YAML::Mark FirstOddLine(std::string_view text, YAML::Mark mark) {
    for (int number = 0; number < mark.line && !text.empty(); ++number) {
      const std::string_view whole = text.substr(0, text.find('\n'));
      text.remove_prefix(std::min(text.size(), whole.size() + 1));
      const std::string_view line = absl::StripAsciiWhitespace(whole.substr(0, whole.find('#')));
      if (line.size() > 1 && !absl::StrContains("-[]{}%.", line[0]) && !line.ends_with(':') &&
          !absl::StrContains(line, ": ") && !absl::StrContains(line, ":\t")) {
        mark.line = number;
      }
    }
    return mark;
  }

  const std::string path_;
  const bool needs_values_;
  mutable size_t bytes_read_ = 0;
};

// People copy names from the dump's files.
std::string_view RowName(std::string_view name) {
  return absl::StripSuffix(absl::StripAsciiWhitespace(name), ".pt");
}

std::string_view ChildPath(std::string_view path) {
  return absl::StripAsciiWhitespace(path.substr(0, path.find('(')));
}

}  // namespace

absl::Status ReadDataMapping(const std::string& path, v1::CompareOptions& options) {
  const YamlFile file(path);
  return file.Read("\"TESTED_NAME: REFERENCE_NAME\", one pair a line",
                   [&](const YAML::Node& key, const YAML::Node& value) {
                     return file.AddNames(key, value, RowName, *options.mutable_data_mapping());
                   });
}

absl::Status ReadLayerMapping(const std::string& path, v1::CompareOptions& options) {
  constexpr std::string_view kForm =
      "\"CLASS:\", and indented below it \"TESTED_CHILD: REFERENCE_CHILD\"";
  const YamlFile file(path);
  return file.Read(kForm, [&](const YAML::Node& type, const YAML::Node& children) {
    Pairs& pairs = *(*options.mutable_layer_mapping())[ValidUtf8(type.Scalar())].mutable_children();
    return file.ForEachPair(children, kForm, [&](const YAML::Node& key, const YAML::Node& value) {
      return file.AddNames(key, value, ChildPath, pairs);
    });
  });
}

absl::Status ReadJoinDimensions(const std::string& path, v1::CompareOptions& options) {
  const YamlFile file(path);
  return file.Read("\"MODULE: DIMENSION\", one pair a line", [&](const YAML::Node& key,
                                                                 const YAML::Node& value) {
    uint32_t dimension = 0;
    if (Printable(key.Scalar()) != key.Scalar())
      return file.Fault(key.Mark(), "a name is not UTF-8 text");
    if (!value.IsScalar() || !absl::SimpleAtoi(value.Scalar(), &dimension) ||
        dimension >= kMaxDimensions) {
      return file.Fault(key.Mark(),
                        key.Scalar() + " must be given the number of a dimension, from 0");
    }
    (*options.mutable_join_dimensions())[key.Scalar()] = dimension;
    return absl::OkStatus();
  });
}

absl::StatusOr<MergeConfig> ReadMergeConfig(const std::string& path,
                                            const std::vector<std::string>& metrics) {
  const YamlFile file(path, /*needs_values=*/false);
  MergeConfig config;
  absl::flat_hash_set<std::pair<bool, std::string>> listed;
  const auto read = [&](const YAML::Node& key, const YAML::Node& value) -> absl::Status {
    const bool apis = key.Scalar() == "api";
    if (!apis && key.Scalar() != "compare_index") {
      return file.Fault(key.Mark(), key.Scalar() + " is no key; they are api and compare_index");
    }
    std::vector<YAML::Node> items(value.IsScalar() ? 1 : 0, value);
    for (size_t i = 0; value.IsSequence() && i < value.size(); ++i) items.push_back(value[i]);
    if (value.IsMap()) return file.Fault(key.Mark(), key.Scalar() + " must be a list of names");
    for (const YAML::Node& item : items) {
      ABSL_RETURN_IF_ERROR(file.Count(item));
      if (item.IsNull()) continue;
      if (!item.IsScalar())
        return file.Fault(item.Mark(), key.Scalar() + " must be a list of names");
      if (!apis && std::ranges::find(metrics, item.Scalar()) == metrics.end()) {
        return file.Fault(
            item.Mark(), absl::StrCat(item.Scalar(), " is none of ", absl::StrJoin(metrics, ", ")));
      }
      std::vector<std::string>& names = apis ? config.apis : config.metrics;
      if (listed.emplace(apis, item.Scalar()).second) names.push_back(item.Scalar());
    }
    return absl::OkStatus();
  };
  ABSL_RETURN_IF_ERROR(file.Read("\"api: [NAME, ...]\"", read));
  if (!config.apis.empty()) return config;
  return absl::InvalidArgumentError(path + " must list at least one name under \"api\"");
}

}  // namespace probe
