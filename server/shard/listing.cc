#include "server/shard/listing.h"

#include "absl/status/status_macros.h"
#include "server/shard/filter.h"

namespace probe {
namespace {

// It bounds a page's time.
constexpr size_t kMaxExamined = 50'000;

// The ranges of keys to read, in order.
std::vector<std::string> Prefixes(uint32_t run, const v1::ListResultsRequest& request) {
  if (request.order() == v1::ListResultsRequest::ORDER_JUDGED) {
    return {keys::Prefix(keys::Table::kJudged, run)};
  }
  std::vector<std::string> prefixes;
  for (int i = 0; i <= static_cast<int>(Severity::kPasses); ++i) {
    const auto severity = static_cast<Severity>(i);
    if (AdmitsOutcome(request.filter(), OutcomeOf(severity))) {
      prefixes.push_back(keys::Results(run, severity));
    }
  }
  return prefixes;
}

}  // namespace

size_t PageSize(uint32_t asked) { return asked == 0 ? 100 : std::min<uint32_t>(asked, 1000); }

absl::StatusOr<v1::ListResultsResponse> ListPage(
    const StoreReader& reader, uint32_t run, const v1::ListResultsRequest& request,
    google::protobuf::RepeatedPtrField<std::string>* tokens) {
  const bool by_verdict = request.order() == v1::ListResultsRequest::ORDER_JUDGED;
  const std::string table =
      keys::Prefix(by_verdict ? keys::Table::kJudged : keys::Table::kResult, run);
  if (!request.page_token().empty() && !request.page_token().starts_with(table)) {
    return absl::InvalidArgumentError("the page token belongs to another run or order");
  }
  v1::ListResultsResponse page;
  page.set_next_page_token(request.page_token());
  page.set_last_page(true);
  size_t examined = 0;
  size_t bytes = 0;
  const auto visit = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    if (static_cast<size_t>(page.results_size()) == PageSize(request.page_size()) ||
        bytes > kMaxPageBytes || ++examined > kMaxExamined) {
      page.set_last_page(false);
      return false;
    }
    page.set_next_page_token(std::string(key) + '\0');
    v1::Result result;
    if (by_verdict) {
      const absl::Status status = reader.database().Get(value, result);
      if (absl::IsNotFound(status)) return true;  // A recheck has just dropped it.
      ABSL_RETURN_IF_ERROR(status);
    } else {
      ABSL_ASSIGN_OR_RETURN(result, ParseStored<v1::Result>(value));
    }
    if (!Matches(request.filter(), result)) return true;
    if (request.with_outputs()) {
      ABSL_ASSIGN_OR_RETURN(*result.mutable_verdict(),
                            reader.Verdict(CallKey::Of(run, result.id())));
    }
    bytes += result.ByteSizeLong();
    *page.add_results() = std::move(result);
    if (tokens != nullptr) *tokens->Add() = page.next_page_token();
    return true;
  };
  for (const std::string& prefix : Prefixes(run, request)) {
    ABSL_RETURN_IF_ERROR(reader.database().Scan(prefix, request.page_token(), visit));
    if (!page.last_page()) return page;
  }
  if (!by_verdict) page.clear_next_page_token();
  return page;
}

}  // namespace probe
