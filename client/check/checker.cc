#include "client/check/checker.h"

#include <sys/resource.h>

#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/record/held_chunks.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "comparator/judge/formulas/formulas.h"
#include "comparator/judge/isolated_torch_state.h"

namespace probe::check {
namespace {

constexpr absl::Duration kHotspot = absl::Seconds(5);

// `delivery` must outlive the result.
ContentReader ReaderOf(const probe_delivery& delivery) {
  HeldChunks chunks;
  for (const probe_chunk& chunk : std::span(delivery.chunks, delivery.chunk_count)) {
    chunks[{chunk.digest, sizeof(Digest)}] = {chunk.data, chunk.size};
  }
  return [chunks = std::move(chunks)](const v1::Content& content, char* out) {
    return AssembleFrom(chunks, content, out);
  };
}

void Say(const std::string& line) {
  std::fputs(absl::StrCat("probe: ", Printable(line), "\n").c_str(), stderr);
}

void SayCost(const std::string& row, absl::Duration taken) {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  Say(absl::StrFormat("%s: checked in %.6f s, peak memory %d MiB%s", row,
                      absl::ToDoubleSeconds(taken), usage.ru_maxrss >> 10,
                      taken > kHotspot ? "; hotspot" : ""));
}

}  // namespace

Checker::Checker(Options options, std::unique_ptr<DispatchFiles> files)
    : options_(std::move(options)),
      files_(std::move(files)),
      receiver_{this, [](void* self, const probe_delivery* delivery) {
                  static_cast<Checker*>(self)->Take(*delivery);
                }} {}

Tally Checker::tally() const {
  absl::MutexLock lock(mu_);
  return tally_;
}

void Checker::Take(const probe_delivery& delivery) noexcept {
  auto gap = static_cast<v1::Gap::Reason>(delivery.gap_reason);
  try {
    if (gap == v1::Gap::REASON_UNSPECIFIED) return Check(delivery);
  } catch (const std::exception&) {
    gap = v1::Gap::REASON_CAPTURE_ERROR;
  }
  absl::MutexLock lock(mu_);
  tally_.AddGap(gap);
}

std::string Checker::NextRow(const v1::Call& call) {
  const std::string name(OperatorName(call.op().name().text()).base);
  absl::MutexLock lock(mu_);
  return absl::StrCat(name, "_", ++uses_[name]);
}

bool Checker::Saves(const v1::Call& call, const v1::Verdict& verdict) const {
  if (options_.dump == Dump::kFailed) {
    return verdict.outcome() == v1::OUTCOME_FAIL || call.has_alteration();
  }
  return options_.dump == Dump::kAll ||
         (options_.dump == Dump::kListed &&
          std::ranges::any_of(options_.listed, [&](const std::string& pattern) {
            return OperatorMatches(pattern, call.op().name().text());
          }));
}

void Checker::Check(const probe_delivery& delivery) {
  const absl::Time began = absl::Now();
  v1::Call call;
  if (!call.ParseFromString({delivery.call, delivery.call_size})) {
    throw std::runtime_error("the call cannot be read");
  }
  const std::string row = NextRow(call);
  const std::string& op = call.op().name().text();
  // A kernel that is given arguments of the judge's invention may crash, and here the job with it.
  JudgeOptions options{
      .extensions = options_.extensions, .policy = options_.policy, .cautious = !FindFormula(op)};
  if (files_ != nullptr) {
    options.inspect = [&](const Recording& recording, const Examination* examination,
                          int first_item, const v1::Verdict& verdict) {
      const auto attempt = [&](const auto& write) {
        try {
          write();
        } catch (const CannotJudge&) {
          return;  // It has no bytes, as its verdict says.
        } catch (const std::exception& error) {
          Say(absl::StrCat(row, " is not whole in the files: ", FirstLine(error.what())));
        }
      };
      if (examination != nullptr)
        attempt([&] { files_->AddDetails(row, *examination, first_item); });
      if (Saves(call, verdict))
        attempt([&] { files_->SaveTensors(row, recording, examination, first_item); });
    };
  }
  v1::Verdict verdict;
  {
    const IsolatedTorchState isolation;
    verdict = Judge(call, ReaderOf(delivery), options).verdict;
  }
  if (verdict.skip() == v1::SKIP_UNKNOWN_OPERATOR) {
    verdict.set_reason(absl::StrCat(op, " has no reference; @probe.reference gives it one"));
  }
  if (files_ != nullptr) files_->AddResult(row, call, verdict);
  if (options_.debug) SayCost(row, absl::Now() - began);
  absl::MutexLock lock(mu_);
  tally_.Add(call, row, delivery.source, verdict);
}

}  // namespace probe::check
