#include "client/transport/verdict_news.h"

#include <set>

#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "common/base/text.h"
#include "common/record/failure_text.h"

namespace probe {
namespace {

constexpr size_t kNamedOperators = 4;

// With the fields of probe.Failure.
std::string JsonOf(const v1::Failure& failure) {
  using Json = nlohmann::json;
  const auto or_null = [](const std::string& text) { return text.empty() ? Json() : Json(text); };
  return Json{
      {"op", failure.op()},
      {"cause", Word(failure.cause())},
      {"rank", failure.rank()},
      {"step", failure.step()},
      {"phase", Word(failure.phase())},
      {"id", failure.id()},
      {"module", or_null(failure.module())},
      {"source", or_null(failure.source())},
      {"tensors", std::vector<std::string>(failure.tensors().begin(), failure.tensors().end())},
      {"blame", or_null(Word(failure.blame()))},
      {"known_inaccuracy", or_null(failure.known_inaccuracy())},
      {"last_passed_step",
       failure.has_last_passed_step() ? Json(failure.last_passed_step()) : Json()},
      {"text", Printable(FailureText(failure))}}
      .dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

}  // namespace

std::vector<v1::Failure> VerdictNews::Hear(const v1::UploadResponse& response) {
  absl::MutexLock lock(mu_);
  std::vector<v1::Failure> fresh;
  for (const v1::Failure& failure : response.failures()) {
    const auto same = [&](const Heard& heard) { return IsSameKind(heard.failure, failure); };
    if (std::ranges::any_of(failures_, same)) continue;
    failures_.push_back({failure, JsonOf(failure)});
    fresh.push_back(failure);
  }
  if (response.has_verdicts()) {
    counts_ = response.verdicts();
    counted_up_to_ = response.durable_position();
  }
  return fresh;
}

const char* VerdictNews::FailureJson(size_t index) const {
  absl::MutexLock lock(mu_);
  return index < failures_.size() ? failures_[index].json.c_str() : nullptr;
}

void VerdictNews::StartAsking() {
  absl::MutexLock lock(mu_);
  if (asking_since_) return;
  asking_since_ = absl::Now();
  counted_up_to_.reset();
}

void VerdictNews::StopAsking() {
  absl::MutexLock lock(mu_);
  asking_since_.reset();
}

absl::Duration VerdictNews::AskingInterval(uint32_t ranks) const {
  absl::MutexLock lock(mu_);
  if (!asking_since_) return absl::InfiniteDuration();
  // A short job hears at once, and a thousand ranks together ask a thousand times a second.
  return std::max(
      {absl::Milliseconds(10), absl::Milliseconds(ranks), (absl::Now() - *asking_since_) / 8});
}

bool VerdictNews::AwaitFinalCounts(uint64_t position, absl::Duration timeout) const {
  absl::MutexLock lock(mu_);
  const auto are_final = [&]() ABSL_SHARED_LOCKS_REQUIRED(mu_) {
    return counted_up_to_ >= position && counts_ && !counts_->more_to_come();
  };
  return mu_.AwaitWithTimeout(absl::Condition(&are_final), timeout);
}

std::string VerdictNews::Summary(const std::string& run) const {
  absl::MutexLock lock(mu_);
  std::vector<std::string> parts;
  if (counts_ && counts_->checked() > 0) {
    parts.push_back(absl::StrCat(counts_->failed() == 0 ? "none" : WithCommas(counts_->failed()),
                                 " of this rank's ", Counted(counts_->checked(), "checked call"),
                                 counts_->failed() == 0 ? " failed" : " FAILED",
                                 " (views are not counted)"));
  }
  if (counts_ && counts_->pending() > 0) {
    parts.push_back(Counted(counts_->pending(), "call") + " had no verdict yet");
  }
  std::set<std::string> ops;
  for (const Heard& heard : failures_) ops.insert(heard.failure.op());
  if (!ops.empty()) {
    const auto end = std::next(ops.begin(), std::min(ops.size(), kNamedOperators));
    parts.push_back(absl::StrCat("the job has failures of ", absl::StrJoin(ops.begin(), end, ", "),
                                 end == ops.end() ? "" : " and more"));
  }
  if (parts.empty()) return "";
  return absl::StrCat(absl::StrJoin(parts, "; "), ". For the whole answer, run: probe results ",
                      ShellWord(run), " --wait");
}

}  // namespace probe
