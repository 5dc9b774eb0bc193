#include "cli/runs/input_file.h"

#include <filesystem>

#include "absl/status/status_macros.h"
#include "cli/runs/subject.h"
#include "cli/terminal/output.h"
#include "common/config/config_file.h"

namespace probe {

absl::StatusOr<InputFile> ReadInputFile(const std::string& path, bool needs_reference) {
  ABSL_ASSIGN_OR_RETURN(ConfigObject file, ConfigObject::Load(path));
  // The Python functions spell the keys "npu_json_path" and so on, and people mix them up.
  const auto path_of = [&](const std::string& side, bool required) {
    const std::string key = side + (file.Has(side + "_json_path") ? "_json_path" : "_path");
    const std::string given = file.String(key);
    if (given.empty() && required) file.Reject(key, "is required");
    if (std::error_code ignored; !given.empty() && !std::filesystem::exists(given, ignored)) {
      file.Reject(key, absl::StrCat("names ", given, ", which does not exist"));
    }
    return given.empty() || NamesDump(given) ? given : "./" + given;
  };
  InputFile input{path_of("npu", true), path_of("bench", needs_reference), path_of("stack", false),
                  file.Boolean("is_print_compare_log", true)};
  std::vector<std::string> warnings;
  ABSL_RETURN_IF_ERROR(file.Finish(warnings));
  for (const std::string& warning : warnings) Note(warning);
  return input;
}

}  // namespace probe
