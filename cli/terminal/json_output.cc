#include "cli/terminal/json_output.h"

#include <cmath>

#include "cli/terminal/findings.h"
#include "cli/terminal/output.h"
#include "cli/terminal/streams.h"
#include "common/base/text.h"
#include "common/record/verdict.h"
#include "google/protobuf/util/json_util.h"

namespace probe {
namespace {

using Json = nlohmann::ordered_json;

Json CoverageOf(const v1::Attempt& attempt) {
  if (!attempt.has_coverage()) return {};
  const v1::Coverage& coverage = attempt.coverage();
  return {{"budget", coverage.budget()},
          {"overhead", coverage.overhead()},
          {"steps", coverage.steps()},
          {"watched_steps", coverage.watched_steps()},
          {"sent_steps", coverage.sent_steps()},
          {"calls", coverage.calls()},
          {"sent_calls", coverage.sent_calls()},
          {"combinations", coverage.combinations()},
          {"sent_combinations", coverage.sent_combinations()}};
}

}  // namespace

Json NumberJson(double number, Spelling spelling) {
  if (std::isfinite(number)) return number;
  const bool brief = spelling == Spelling::kShort;
  if (std::isnan(number)) return brief ? "nan" : "NaN";
  return absl::StrCat(number < 0 ? "-" : "", brief ? "inf" : "Infinity");
}

Json ToJson(const v1::Result& result, const v1::GetSummaryResponse& summary) {
  const v1::Verdict& verdict = result.verdict();
  const bool judged = IsFinding(verdict.outcome()) || verdict.outcome() == v1::OUTCOME_PASS;
  const v1::Attempt& attempt = AttemptOf(summary, result.id().rank(), result.id().attempt());
  const v1::Environment& environment = attempt.environment();
  const Finding* finding = FindingOf(summary, result);
  return {
      {"name", result.name()},
      {"op", result.op()},
      {"rank", result.id().rank()},
      {"step", result.step()},
      {"phase", Word(result.phase())},
      {"verdict", Word(verdict.outcome())},
      {"reason", verdict.reason()},
      {"id", IdText(result.id())},
      {"attempt", result.id().attempt()},
      {"api", OrNull(result.api())},
      {"module", OrNull(result.module())},
      {"source", OrNull(result.source())},
      // JSON has no infinity.
      {"score", judged ? Json(std::min(verdict.score(), 1e308)) : Json()},
      {"cause", OrNull(Word(verdict.cause()))},
      {"cause_detail", OrNull(verdict.cause_detail())},
      {"blame", OrNull(Word(verdict.blame()))},
      {"known_inaccuracy", OrNull(verdict.known_inaccuracy())},
      {"spread", OrNull(finding == nullptr ? "" : SpreadWord(SpreadOf(*finding)))},
      {"skip", OrNull(Word(verdict.skip()))},
      {"overflow", OrNull(Word(verdict.overflow()))},
      {"view", verdict.view()},
      {"accepted", verdict.accepted()},
      {"host", environment.host()},
      {"device", environment.device()},
      {"coverage", CoverageOf(attempt)},
  };
}

void PrintJsonObject(const Json& object) {
  WriteOutputLine(object.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

Json OrNull(const std::string& text) { return text.empty() ? Json() : Json(text); }

Json ToJson(const v1::Run& run) {
  const v1::Counts& counts = run.counts();
  return {{"name", run.name()},
          {"job", run.job()},
          {"created_unix_seconds", run.created_unix_seconds()},
          {"ranks", run.ranks()},
          {"calls", StoredCalls(counts)},
          {"failed", counts.failed()},
          {"warned", counts.warned()},
          {"passed", counts.passed()},
          {"skipped", counts.skipped()},
          {"pending", counts.pending()},
          {"lost", counts.lost()},
          {"size_bytes", run.size_bytes()}};
}

Json ToJson(const v1::Completeness& completeness) {
  Json gaps = Json::array();
  for (const v1::Completeness::Gap& gap : completeness.gaps()) {
    gaps.push_back({{"kind", Word(gap.kind())},
                    {"missing", gap.missing()},
                    {"remedy", gap.remedy()},
                    {"detail", OrNull(gap.detail())},
                    {"accepted", gap.accepted()}});
  }
  return {{"gaps", std::move(gaps)},
          {"notes", std::vector(completeness.notes().begin(), completeness.notes().end())}};
}

void PrintJson(const v1::Result& result, const v1::GetSummaryResponse& summary) {
  PrintJsonObject(ToJson(result, summary));
}

void PrintJson(const v1::GetCallResponse& call, const v1::GetSummaryResponse& summary) {
  Json object = ToJson(call.result(), summary);
  const Json whole = Json::parse(ProtoJson(call));
  object["reference"] = call.result().verdict().reference();
  object["tensors_removed"] = call.tensors_removed();
  object["outputs"] = whole["result"]["verdict"]["outputs"];
  for (const char* part : {"call", "stack", "environment"}) object[part] = whole[part];
  PrintJsonObject(object);
}

std::string ProtoJson(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.always_print_fields_with_no_presence = true;
  options.preserve_proto_field_names = true;
  options.unquote_int64_if_possible = true;
  std::string json;
  // It fails only for well-known types, of which there are none.
  google::protobuf::util::MessageToJsonString(message, &json, options).IgnoreError();
  return json;
}

}  // namespace probe
