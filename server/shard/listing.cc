// Pages through a run's results, and counts them. A page token is the key that follows the last one
// that was looked at.
#include "server/shard/filter.h"
#include "server/shard/handlers.h"
#include "server/shard/result_walk.h"
#include "server/shard/summary.h"

namespace probe::shard {
namespace {

// It bounds a page's time.
constexpr size_t kMaxExamined = 50'000;

class ResultPage {
 public:
  ResultPage(const Context& context, const v1::ShardResultsRequest& request)
      : context_(context), request_(request), list_(request.request()) {}

  absl::StatusOr<v1::ShardResults> Read() && {
    const uint32_t run = context_.run.id();
    const bool as_judged = list_.order() == v1::ListResultsRequest::ORDER_JUDGED;
    const std::string table =
        keys::Prefix(as_judged ? keys::Table::kJudged : keys::Table::kResult, run);
    const std::string& start = list_.page_token();
    if (!start.empty() && !start.starts_with(table)) {
      return absl::InvalidArgumentError("the page token belongs to another run or order");
    }
    page_.set_next_page_token(start);
    page_.set_last_page(true);
    // A key begins with this store's id of the run, and ends with its number for the attempt.
    answer_.mutable_order()->set_first_byte(table.size());
    answer_.mutable_order()->set_end_byte(keys::Result(run, {}).size() - sizeof(uint32_t));
    ABSL_RETURN_IF_ERROR(
        as_judged ? context_.database.Scan(table, start, std::bind_front(&ResultPage::Judged, this))
                  : ResultWalk(context_.database, run, context_.caller)
                        .Visit(list_.filter(), start, std::bind_front(&ResultPage::Sorted, this)));
    return std::move(answer_);
  }

 private:
  // Moves the token past `key`, unless the page must end before it.
  bool Examine(std::string_view key) {
    const bool full = request_.skip() > 0
                          ? answer_.skipped() == request_.skip()
                          : std::cmp_equal(page_.results_size(), PageSize(list_.page_size()));
    if (full || bytes_ > kMaxPageBytes || ++examined_ > kMaxExamined) {
      page_.set_last_page(false);
      return false;
    }
    page_.mutable_next_page_token()->assign(key).push_back('\0');
    return true;
  }

  absl::StatusOr<bool> Sorted(const ResultWalk::Row& row) {
    if (!Examine(row.key)) return false;
    if (!row.matches) return true;
    if (request_.skip() > 0) return answer_.set_skipped(answer_.skipped() + 1), true;
    if (row.parsed != nullptr) return Add(std::move(*row.parsed));
    ABSL_ASSIGN_OR_RETURN(v1::Result result, ParseStored<v1::Result>(row.value));
    return Add(std::move(result));
  }

  // `value` is the key of the result.
  absl::StatusOr<bool> Judged(std::string_view key, std::string_view value) {
    if (!Examine(key)) return false;
    v1::Result result;
    const absl::Status status = context_.database.Get(value, result);
    if (absl::IsNotFound(status)) return true;  // A recheck has just dropped it.
    ABSL_RETURN_IF_ERROR(status);
    return Matches(list_.filter(), result) ? Add(std::move(result)) : true;
  }

  absl::StatusOr<bool> Add(v1::Result result) {
    if (list_.with_outputs()) {
      ABSL_ASSIGN_OR_RETURN(*result.mutable_verdict(),
                            context_.reader.Verdict(CallKey::Of(context_.run.id(), result.id())));
    }
    bytes_ += result.ByteSizeLong();
    *page_.add_results() = std::move(result);
    if (request_.with_order()) answer_.mutable_order()->add_tokens(page_.next_page_token());
    return true;
  }

  const Context& context_;
  const v1::ShardResultsRequest& request_;
  const v1::ListResultsRequest& list_;
  v1::ShardResults answer_;
  v1::ListResultsResponse& page_ = *answer_.mutable_page();
  size_t examined_ = 0;
  size_t bytes_ = 0;
};

// How many of the counted calls have an outcome that the filter admits.
uint64_t CallsWith(const v1::Filter& filter, const v1::Counts& counts) {
  uint64_t calls = 0;
  for (const auto& [outcome, count] :
       {std::pair(v1::OUTCOME_FAIL, counts.failed()), std::pair(v1::OUTCOME_WARN, counts.warned()),
        std::pair(v1::OUTCOME_PENDING, counts.pending()),
        std::pair(v1::OUTCOME_SKIP, counts.skipped()),
        std::pair(v1::OUTCOME_PASS, counts.passed())}) {
    if (AdmitsOutcome(filter, outcome)) calls += count;
  }
  return calls;
}

}  // namespace

absl::StatusOr<v1::ShardResults> ListResults(Context& context,
                                             const v1::ShardResultsRequest& request) {
  return ResultPage(context, request).Read();
}

absl::StatusOr<v1::CountResultsResponse> CountResults(Context& context,
                                                      const v1::CountResultsRequest& request) {
  const v1::Filter& filter = request.filter();
  v1::CountResultsResponse response;
  // The summary is quicker where it can use the tallies, and only it can renumber attempts.
  if (FitsTallies(filter) || !request.numbers().empty()) {
    ABSL_ASSIGN_OR_RETURN(
        const v1::ShardSummary part,
        Summarise(context.reader, context.presence, context.run.id(), filter, request.numbers()));
    response.set_results(CallsWith(filter, part.summary().counts()));
    return response;
  }
  ABSL_RETURN_IF_ERROR(ResultWalk(context.database, context.run.id(), context.caller)
                           .Visit(filter, "", [&](const ResultWalk::Row& row) {
                             response.set_results(response.results() + (row.matches ? 1 : 0));
                             return true;
                           }));
  return response;
}

}  // namespace probe::shard
