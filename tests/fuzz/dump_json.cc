// A dump's dump.json, construct.json and stack.json, with zero bytes between them. Whatever is read
// from them must be calls that a server takes.

#include <filesystem>

#include "absl/strings/str_split.h"
#include "common/base/files.h"
#include "common/record/record.h"
#include "msprobe/dump/dump_reader.h"
#include "tests/fuzz/support.h"

namespace probe {

void Fuzz(std::string_view input) {
  const std::filesystem::path path = std::filesystem::temp_directory_path();
  std::vector<std::string_view> texts = absl::StrSplit(input, '\0');
  texts.resize(3);
  for (int i = 0; const char* name : {"dump.json", "construct.json", "stack.json"}) {
    std::filesystem::remove(path / name);
    if (const std::string_view text = texts[i++]; !text.empty()) {
      Require(AppendToFile(path / name, text).ok());
    }
  }
  DumpStep step = ReadDumpStep({path, 0, {path / "dump.json"}}, [](const std::string&) {});
  for (DumpRecord& record : step.records) {
    record.call.set_sequence(1);
    Require(ValidateCall(record.call).ok());
    Require(std::ssize(record.files) == record.call.tensors_size());
  }
}

}  // namespace probe
