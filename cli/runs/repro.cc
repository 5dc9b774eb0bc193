#include "cli/runs/repro.h"

#include <filesystem>
#include <set>

#include "absl/status/status_macros.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "cli/terminal/call_text.h"
#include "cli/terminal/output.h"
#include "common/base/digest.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/record/record.h"
#include "common/view/print.h"

namespace probe {

// cli/runs/repro_script.py, which the build embeds.
std::string_view ReproScript();

namespace {

constexpr std::string_view kFirstLine = "probe-repro 1\n";
constexpr std::string_view kDescriptionMark = "# (probe describes the call here.)\n";

// Comments only, so that no name can become code. Nothing in it says whose job this was.
std::string Description(const v1::GetCallResponse& found, const v1::Call& call) {
  const v1::Verdict& verdict = found.result().verdict();
  const v1::Environment& environment = found.environment();
  std::vector<std::string> lines = {found.result().op() + "("};
  for (const std::string& argument : DescribeArguments(call)) lines.push_back("    " + argument);
  lines.emplace_back(")");
  lines.push_back(absl::StrCat("Ran on ", environment.device_name(), " (", environment.driver(),
                               "), torch ", environment.torch_version(),
                               "; precision: ", DescribePrecision(call.precision())));
  lines.push_back(absl::StrCat("Verdict: ", Word(verdict.outcome()), ": ", verdict.reason()));
  if (verdict.cause() != v1::CAUSE_UNSPECIFIED) {
    lines.push_back(absl::StrCat("Likely cause: ", Spaced(Word(verdict.cause())),
                                 verdict.cause_detail().empty() ? "" : ": ",
                                 verdict.cause_detail()));
  }
  if (!verdict.known_inaccuracy().empty()) {
    lines.push_back("Known inaccuracy: " + verdict.known_inaccuracy());
  }
  lines.push_back("Expected values: " + verdict.reference());
  std::string text;
  for (const std::string& line : lines) absl::StrAppend(&text, "# ", Printable(line), "\n");
  return text;
}

// Drops the bytes that the script does not read, and returns the digests of the rest, once each.
std::string KeepNeeded(v1::Expectation& expectation) {
  v1::Call& call = *expectation.mutable_call();
  std::set<uint32_t> operands;
  for (const v1::Argument& argument : call.arguments()) {
    ForEachTensor(argument.value(), [&](uint32_t position) { operands.insert(position); });
  }
  call.clear_module();
  std::set<std::string_view> digests;
  const auto need = [&](const v1::Content& content) {
    for (size_t at = 0; at < content.digests().size(); at += sizeof(Digest)) {
      digests.insert(std::string_view(content.digests()).substr(at, sizeof(Digest)));
    }
  };
  for (int i = 0; i < call.tensors_size(); ++i) {
    v1::Tensor& tensor = *call.mutable_tensors(i);
    tensor.clear_margin_below();
    tensor.clear_margin_above();
    operands.contains(i) ? need(tensor.content()) : tensor.clear_content();
  }
  for (const v1::Expectation::Output& output : expectation.outputs()) {
    for (const v1::Content* content :
         {&output.expected(), &output.allowed(), &output.forgiven(), &output.typical()}) {
      need(*content);
    }
  }
  return absl::StrJoin(digests, "");
}

// The format is described in the script, which reads it.
absl::Status WriteData(const Connection& server, const std::string& run,
                       v1::Expectation expectation, const std::filesystem::path& path) {
  const std::string digests = KeepNeeded(expectation);
  ABSL_RETURN_IF_ERROR(WriteFile(path, absl::StrCat(kFirstLine, ToJson(expectation), "\n")));
  absl::Status written;
  ABSL_RETURN_IF_ERROR(server.ReadChunks(run, digests, [&](const v1::Chunk& chunk) {
    written.Update(
        AppendToFile(path, absl::StrCat(absl::BytesToHexString(chunk.digest()), " ",
                                        chunk.data().size(), "\n", std::string(chunk.data()))));
  }));
  return written;
}

}  // namespace

absl::StatusOr<ReproFiles> WriteRepro(const Connection& server, const std::string& run,
                                      const v1::GetCallResponse& found,
                                      const std::filesystem::path& path) {
  const v1::Result& result = found.result();
  std::filesystem::path script = path;
  if (std::error_code ignored;
      !script.has_filename() || std::filesystem::is_directory(script, ignored)) {
    script /= SafeFileName(
        absl::StrCat("repro_", OperatorName(result.op()).base, "_", IdText(result.id()), ".py"));
  }
  const std::filesystem::path data = std::filesystem::path(script).replace_extension(".data");
  if (data == script) return absl::InvalidArgumentError("the script's name must not end in .data");
  ABSL_ASSIGN_OR_RETURN(const v1::Expectation expectation, server.Explain(run, result.id()));
  ABSL_RETURN_IF_ERROR(MakeFolder(script.parent_path()));
  ABSL_RETURN_IF_ERROR(WriteData(server, run, expectation, data));
  ABSL_RETURN_IF_ERROR(WriteFile(
      script, absl::StrReplaceAll(ReproScript(),
                                  {{kDescriptionMark, Description(found, expectation.call())}})));
  return ReproFiles{script, data};
}

}  // namespace probe
