// Pages through the results or the alerts of a run. A page token holds each shard's own token, so
// nothing is kept between pages. In the order of arrival each shard's items keep their order, and
// the shards take turns.
#include "query/engine/handlers.h"
#include "query/engine/sharded_run.h"
#include "query/order.h"

namespace probe::engine {
namespace {

// These two say what is listed.
struct Results {
  using Request = v1::ListResultsRequest;
  using Page = v1::ListResultsResponse;
  using ShardRequest = v1::ShardResultsRequest;
  using ShardPage = v1::ShardResults;

  static auto& Items(Page& page) { return *page.mutable_results(); }
  static auto& Owner(v1::Result& result) { return *result.mutable_id(); }
  static bool ByArrival(const Request& request) { return request.order() == Request::ORDER_JUDGED; }
};

struct Alerts {
  using Request = v1::ListAlertsRequest;
  using Page = v1::ListAlertsResponse;
  using ShardRequest = v1::ShardAlertsRequest;
  using ShardPage = v1::ShardAlerts;

  static auto& Items(Page& page) { return *page.mutable_alerts(); }
  static auto& Owner(v1::RaisedAlert& alert) { return alert; }
  static bool ByArrival(const Request& request) { return request.order() == Request::ORDER_RAISED; }
};

// A position in the list, from which pages are read.
template <typename Kind>
class Listing {
 public:
  using Request = Kind::Request;
  using Page = Kind::Page;
  using ShardPage = Kind::ShardPage;

  // Stands where the request's token says.
  static absl::StatusOr<Listing> Open(const FanOut& fan_out, const Request& request) {
    ABSL_ASSIGN_OR_RETURN(
        ShardedRun run, ShardedRun::FindNumbered(fan_out, request.run(), request.filter().ranks()));
    v1::PageToken token;
    const bool by_arrival = Kind::ByArrival(request);
    if (!request.page_token().empty() &&
        !(token.ParseFromString(request.page_token()) && token.run() == run.name() &&
          token.by_arrival() == by_arrival)) {
      return absl::InvalidArgumentError("the page token belongs to another run or order");
    }
    token.set_run(run.name());
    token.set_by_arrival(by_arrival);
    while (std::cmp_less(token.tokens_size(), fan_out.shards().size())) token.add_tokens();
    return Listing(fan_out, std::move(run), request, std::move(token));
  }

  const ShardedRun& run() const { return run_; }
  std::string token() const { return token_.SerializeAsString(); }

  // Reads up to `size` items. The page has no token.
  absl::StatusOr<Page> Next(size_t size) {
    if (run_.whole()) return PageOf(run_.holders()[0], size);
    return token_.by_arrival() ? TakeTurns(size) : KeepOrder(size);
  }

  // Passes over some of the next `count` results, and lowers `count`. Returns false at the end.
  absl::StatusOr<bool> Skip(uint64_t& count) {
    if (!run_.whole()) {
      // The order of several shards' results is known only once they have been fetched.
      ABSL_ASSIGN_OR_RETURN(const Page page, Next(std::min<uint64_t>(count, PageSize(UINT32_MAX))));
      count -= page.results_size();
      return !page.last_page();
    }
    const size_t shard = run_.holders()[0];
    v1::ShardResultsRequest request = RequestFor(shard, 1);
    request.set_skip(count);
    ABSL_ASSIGN_OR_RETURN(const auto answer, fan_out_.Ask<v1::ShardResults>(shard, request));
    count -= std::min(count, answer.skipped());
    TokenOf(shard) = answer.page().next_page_token();
    return !answer.page().last_page();
  }

 private:
  Listing(const FanOut& fan_out, ShardedRun run, Request request, v1::PageToken token)
      : fan_out_(fan_out),
        run_(std::move(run)),
        request_(std::move(request)),
        token_(std::move(token)) {}

  std::string& TokenOf(size_t shard) { return *token_.mutable_tokens(static_cast<int>(shard)); }

  Kind::ShardRequest RequestFor(size_t shard, size_t size) const {
    typename Kind::ShardRequest request;
    request.set_run(run_.name());
    Request& own = *request.mutable_request() = request_;
    if (run_.renumbered()) own.mutable_filter()->clear_attempts();
    own.set_page_size(size);
    own.set_page_token(token_.tokens(static_cast<int>(shard)));
    return request;
  }

  // The items of the answer have the numbers that are shown.
  absl::StatusOr<ShardPage> Ask(size_t shard, size_t size, bool with_order) const {
    typename Kind::ShardRequest request = RequestFor(shard, size);
    request.set_with_order(with_order);
    ABSL_ASSIGN_OR_RETURN(ShardPage answer, fan_out_.Ask<ShardPage>(shard, request));
    if (!run_.renumbered()) return answer;
    for (auto& item : Kind::Items(*answer.mutable_page())) {
      auto& owner = Kind::Owner(item);
      owner.set_attempt(run_.Shown(shard, owner.rank(), owner.attempt()));
    }
    return answer;
  }

  // Reads the next page of one shard.
  absl::StatusOr<Page> PageOf(size_t shard, size_t size) {
    ABSL_ASSIGN_OR_RETURN(ShardPage answer, Ask(shard, size, /*with_order=*/false));
    Page page = std::move(*answer.mutable_page());
    TokenOf(shard) = std::exchange(*page.mutable_next_page_token(), "");
    DropOtherAttempts(page);
    return page;
  }

  void DropOtherAttempts(Page& page) const {
    if (!run_.renumbered()) return;
    google::protobuf::erase_if(Kind::Items(page), [&](auto item) {
      return !Chosen(request_.filter().attempts(), Kind::Owner(item).attempt());
    });
  }

  // A page has the items of one shard. The last page is the one that ends a round of the shards.
  absl::StatusOr<Page> TakeTurns(size_t size) {
    Page page;
    for (const size_t shard : run_.holders()) {
      if (shard < token_.turn()) continue;
      token_.set_turn(shard);
      if (!Kind::Items(page).empty()) return page.set_last_page(false), page;
      ABSL_ASSIGN_OR_RETURN(page, PageOf(shard, size));
      if (!page.last_page()) return page;
    }
    token_.set_turn(0);
    page.set_last_page(true);
    return page;
  }

  absl::StatusOr<Page> KeepOrder(size_t size) {
    const std::vector<size_t>& shards = run_.holders();
    // Ranks take turns in this order, so each shard has about its share of a large page.
    const size_t each = std::clamp(2 * size / shards.size(), std::min(size, PageSize(0)), size);
    ABSL_ASSIGN_OR_RETURN(auto answers, fan_out_.FromEach<ShardPage>(shards, [&](size_t shard) {
      return Ask(shard, each, /*with_order=*/true);
    }));
    Page page;
    const std::vector<int> taken = Merge(answers, size, page);
    page.set_last_page(true);
    for (size_t i = 0; i < shards.size(); ++i) {
      const bool all = taken[i] == answers[i].order().tokens_size();
      if (all) {
        TokenOf(shards[i]) = answers[i].page().next_page_token();
      } else if (taken[i] > 0) {
        TokenOf(shards[i]) = answers[i].order().tokens(taken[i] - 1);
      }
      if (!all || !answers[i].page().last_page()) page.set_last_page(false);
    }
    DropOtherAttempts(page);
    return page;
  }

  // Fills the page, and returns how many of each answer's items that has used up.
  static std::vector<int> Merge(std::vector<ShardPage>& answers, size_t size, Page& page) {
    // Beyond the end of a page that is not a shard's last, that shard may have earlier items.
    std::optional<std::string_view> horizon;
    std::vector<std::tuple<std::string_view, uint32_t, size_t>> sorted;
    for (size_t i = 0; i < answers.size(); ++i) {
      const v1::PageOrder& order = answers[i].order();
      const auto position = [&](std::string_view token) {
        return token.substr(std::min<size_t>(order.first_byte(), token.size()),
                            order.end_byte() - order.first_byte());
      };
      Page& part = *answers[i].mutable_page();
      const std::string_view end = position(part.next_page_token());
      if (!part.last_page() && (!horizon || end < *horizon)) horizon = end;
      for (int j = 0; j < std::min(Kind::Items(part).size(), order.tokens_size()); ++j) {
        sorted.emplace_back(position(order.tokens(j)), Kind::Owner(Kind::Items(part)[j]).attempt(),
                            i);
      }
    }
    std::ranges::sort(sorted);
    std::vector<int> taken(answers.size());
    size_t bytes = 0;
    for (const auto& [at, attempt, i] : sorted) {
      const bool full = std::cmp_equal(Kind::Items(page).size(), size) || bytes > kMaxPageBytes;
      if (full || (horizon && at > *horizon)) break;
      auto& item = Kind::Items(*answers[i].mutable_page())[taken[i]++];
      bytes += item.ByteSizeLong();
      Kind::Items(page).Add(std::move(item));
    }
    return taken;
  }

  const FanOut& fan_out_;
  ShardedRun run_;
  Request request_;
  v1::PageToken token_;
};

template <typename Kind>
absl::StatusOr<typename Kind::Page> List(const FanOut& fan_out,
                                         const typename Kind::Request& request) {
  ABSL_ASSIGN_OR_RETURN(Listing<Kind> listing, Listing<Kind>::Open(fan_out, request));
  ABSL_ASSIGN_OR_RETURN(typename Kind::Page page, listing.Next(PageSize(request.page_size())));
  // The contract of ListResults gives the last page a token only in the order of arrival.
  if (!page.last_page() || Kind::ByArrival(request) || !std::is_same_v<Kind, Results>) {
    page.set_next_page_token(listing.token());
  }
  return page;
}

absl::StatusOr<uint64_t> CountResults(const FanOut& fan_out, const ShardedRun& run,
                                      const v1::Filter& filter) {
  const auto count = [&](size_t shard) {
    v1::CountResultsRequest request;
    request.set_run(run.name());
    *request.mutable_filter() = filter;
    *request.mutable_numbers() = run.NumbersOf(shard);
    return fan_out.Ask<v1::CountResultsResponse>(shard, request);
  };
  ABSL_ASSIGN_OR_RETURN(const auto parts,
                        fan_out.FromEach<v1::CountResultsResponse>(run.holders(), count));
  uint64_t total = 0;
  for (const v1::CountResultsResponse& part : parts) total += part.results();
  return total;
}

absl::StatusOr<v1::ReadWindowResponse> ReadWindow(const FanOut& fan_out,
                                                  const v1::ReadWindowRequest& request) {
  v1::ListResultsRequest list;
  list.set_run(request.run());
  *list.mutable_filter() = request.filter();
  list.set_page_token(request.bookmark());
  ABSL_ASSIGN_OR_RETURN(auto listing, Listing<Results>::Open(fan_out, list));
  v1::ReadWindowResponse window;
  if (request.with_total()) {
    ABSL_ASSIGN_OR_RETURN(const uint64_t total,
                          CountResults(fan_out, listing.run(), request.filter()));
    window.set_total(total);
  }
  uint64_t to_skip = request.skip();
  size_t to_give = request.size() == 0 ? 0 : PageSize(request.size());
  for (bool more = true; more && to_give > 0;) {
    if (fan_out.caller().Gone()) return ReaderHasGone();
    if (to_skip > 0) {
      ABSL_ASSIGN_OR_RETURN(more, listing.Skip(to_skip));
      continue;
    }
    ABSL_ASSIGN_OR_RETURN(v1::ListResultsResponse page, listing.Next(to_give));
    to_give -= page.results_size();
    for (v1::Result& result : *page.mutable_results()) *window.add_results() = std::move(result);
    more = !page.last_page();
  }
  if (!window.results().empty()) window.set_bookmark(listing.token());
  return window;
}

}  // namespace

void AddListing(Table& table) {
  table.Add(List<Results>);
  table.Add(List<Alerts>);
  table.Add(ReadWindow);
}

}  // namespace probe::engine
