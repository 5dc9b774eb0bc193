#include "server/peers/spread_listing.h"

#include <optional>

#include "comparator/run_source.h"
#include "server/peers/spread_run.h"
#include "server/query/listing.h"
#include "server/store/keys.h"

namespace probe {
namespace {

// What a result's key, or a token, says of its order on any server. The run's id and the attempt's
// number are each server's own.
std::string PlaceInOrder(std::string_view key) {
  const size_t first = keys::Prefix(keys::Table::kResult, 0).size();
  const size_t end = keys::Result(0, {}).size() - sizeof(uint32_t);
  return std::string(key.substr(std::min(first, key.size()), end - first));
}

class Listing {
 public:
  Listing(Inquiry& inquiry, const SpreadRun& run, const v1::ListResultsRequest& request,
          v1::GroupPageToken token)
      : inquiry_(inquiry), run_(run), request_(request), token_(std::move(token)) {}

  absl::StatusOr<v1::ListResultsResponse> InUsualOrder() {
    std::vector<size_t> servers = run_.holders();
    std::erase_if(servers, [&](size_t server) { return PartOf(server).done(); });
    // Ranks take turns in this order, so each server has about its share of a large page.
    const size_t size = PageSize(request_.page_size());
    const size_t each = std::clamp<size_t>(2 * size / std::max<size_t>(servers.size(), 1),
                                           std::min(size, PageSize(0)), size);
    ABSL_ASSIGN_OR_RETURN(auto answers,
                          inquiry_.FromEach<v1::ResultsAnswer>(
                              servers, [&](size_t server) { return Ask(server, each); }));
    const std::vector<int> taken = Merge(answers);
    page_.set_last_page(true);
    for (size_t i = 0; i < servers.size(); ++i) {
      v1::GroupPageToken::Part& part = PartOf(servers[i]);
      if (taken[i] == answers[i].page().results_size()) {
        part.set_token(answers[i].page().next_page_token());
        part.set_done(answers[i].page().last_page());
      } else if (taken[i] > 0) {
        part.set_token(answers[i].tokens(taken[i] - 1));
      }
      if (!part.done()) page_.set_last_page(false);
    }
    if (!page_.last_page()) page_.set_next_page_token(token_.SerializeAsString());
    return std::move(page_);
  }

  absl::StatusOr<v1::ListResultsResponse> AsJudged() {
    page_.set_last_page(true);
    for (const size_t server : run_.holders()) {
      if (server < token_.turn()) continue;
      token_.set_turn(server);
      // A server's page cannot be cut, and two of them could be too long.
      page_.set_last_page(page_.results().empty());
      if (!page_.last_page()) break;
      ABSL_ASSIGN_OR_RETURN(v1::ResultsAnswer answer, Ask(server, PageSize(request_.page_size())));
      for (v1::Result& result : *answer.mutable_page()->mutable_results()) Take(result);
      PartOf(server).set_token(answer.page().next_page_token());
      page_.set_last_page(answer.page().last_page());
      if (!page_.last_page()) break;
    }
    if (page_.last_page()) token_.set_turn(0);
    page_.set_next_page_token(token_.SerializeAsString());
    return std::move(page_);
  }

 private:
  v1::GroupPageToken::Part& PartOf(size_t server) {
    return *token_.mutable_parts(static_cast<int>(server));
  }

  // Its results have the numbers that are shown.
  absl::StatusOr<v1::ResultsAnswer> Ask(size_t server, size_t size) const {
    v1::ResultsQuestion question;
    v1::ListResultsRequest& own = *question.mutable_request() = request_;
    *own.mutable_filter() = run_.Widened(request_.filter());
    own.set_page_size(size);
    own.set_page_token(token_.parts(static_cast<int>(server)).token());
    ABSL_ASSIGN_OR_RETURN(auto answer, inquiry_.Ask<v1::ResultsAnswer>(server, question));
    for (v1::Result& result : *answer.mutable_page()->mutable_results()) {
      v1::CallId& id = *result.mutable_id();
      id.set_attempt(run_.Shown(server, id.rank(), id.attempt()));
    }
    return answer;
  }

  // Fills the page, and returns how many of each answer's results that has used up.
  std::vector<int> Merge(std::vector<v1::ResultsAnswer>& answers) {
    // Beyond the end of a page that is not a server's last, that server may have earlier results.
    std::optional<std::string> horizon;
    std::vector<std::pair<std::string, size_t>> order;
    for (size_t i = 0; i < answers.size(); ++i) {
      const v1::ListResultsResponse& part = answers[i].page();
      const std::string end = PlaceInOrder(part.next_page_token());
      if (!part.last_page() && (!horizon || end < *horizon)) horizon = end;
      for (const v1::Result& result : part.results())
        order.emplace_back(keys::Result(0, result), i);
    }
    std::ranges::sort(order);
    std::vector<int> taken(answers.size());
    for (const auto& [key, i] : order) {
      if (full() || (horizon && PlaceInOrder(key) > *horizon)) break;
      Take(*answers[i].mutable_page()->mutable_results(taken[i]++));
    }
    return taken;
  }

  bool full() const {
    return std::cmp_equal(page_.results_size(), PageSize(request_.page_size())) ||
           bytes_ > kMaxPageBytes;
  }

  void Take(v1::Result& result) {
    if (!Chosen(request_.filter().attempts(), result.id().attempt())) return;
    bytes_ += result.ByteSizeLong();
    *page_.add_results() = std::move(result);
  }

  Inquiry& inquiry_;
  const SpreadRun& run_;
  const v1::ListResultsRequest& request_;
  v1::GroupPageToken token_;
  v1::ListResultsResponse page_;
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<v1::ListResultsResponse> GatherResults(Inquiry& inquiry,
                                                      const v1::ListResultsRequest& request) {
  ABSL_ASSIGN_OR_RETURN(const SpreadRun run,
                        SpreadRun::Find(inquiry, request.run(), request.filter().ranks()));
  v1::GroupPageToken token;
  if (!request.page_token().empty() &&
      !(token.ParseFromString(request.page_token()) && token.run() == request.run() &&
        token.order() == request.order())) {
    return absl::InvalidArgumentError("the page token belongs to another run or order");
  }
  token.set_run(request.run());
  token.set_order(request.order());
  while (std::cmp_less(token.parts_size(), inquiry.peers().size())) token.add_parts();
  Listing listing(inquiry, run, request, std::move(token));
  return request.order() == v1::ListResultsRequest::ORDER_JUDGED ? listing.AsJudged()
                                                                 : listing.InUsualOrder();
}

}  // namespace probe
