#include "server/cluster/listing.h"

#include <optional>

#include "comparator/analysis/run_source.h"
#include "server/cluster/cluster_run.h"
#include "server/shard/listing.h"
#include "server/store/alert_keys.h"

namespace probe {
namespace {

// These two say what is listed. A server's token is the key of an item, which begins with its own
// id of the run, and goes on in order up to its own number for the attempt.
struct Results {
  using Request = v1::ListResultsRequest;
  using Page = v1::ListResultsResponse;
  using Question = v1::ResultsQuestion;
  using Answer = v1::ResultsAnswer;
  static auto& Items(Page& page) { return *page.mutable_results(); }
  static auto& Owner(v1::Result& result) { return *result.mutable_id(); }
  static bool AsTheyCame(const Request& request) {
    return request.order() == Request::ORDER_JUDGED;
  }
  static size_t AttemptAt() { return keys::Result(0, {}).size() - sizeof(uint32_t); }
};

struct Alerts {
  using Request = v1::ListAlertsRequest;
  using Page = v1::ListAlertsResponse;
  using Question = v1::AlertsQuestion;
  using Answer = v1::AlertsAnswer;
  static auto& Items(Page& page) { return *page.mutable_alerts(); }
  static auto& Owner(v1::RaisedAlert& alert) { return alert; }
  static bool AsTheyCame(const Request& request) {
    return request.order() == Request::ORDER_RAISED;
  }
  static size_t AttemptAt() { return keys::kAttemptInAlert; }
};

template <typename Kind>
class Listing {
 public:
  using Request = Kind::Request;
  using Page = Kind::Page;
  using Answer = Kind::Answer;

  static absl::StatusOr<Page> Gather(FanOut& fan_out, const Request& request) {
    ABSL_ASSIGN_OR_RETURN(const ClusterRun run,
                          ClusterRun::Find(fan_out, request.run(), request.filter().ranks()));
    Listing listing(fan_out, run, request);
    v1::GroupPageToken& token = listing.token_;
    const bool as_they_came = Kind::AsTheyCame(request);
    if (!request.page_token().empty() &&
        !(token.ParseFromString(request.page_token()) && token.run() == run.name() &&
          token.as_they_came() == as_they_came)) {
      return absl::InvalidArgumentError("the page token belongs to another run or order");
    }
    token.set_run(run.name());
    token.set_as_they_came(as_they_came);
    while (std::cmp_less(token.parts_size(), fan_out.peers().size())) token.add_parts();
    ABSL_RETURN_IF_ERROR(as_they_came ? listing.TakeTurns() : listing.KeepOrder());
    if (as_they_came || !listing.page_.last_page()) {
      listing.page_.set_next_page_token(token.SerializeAsString());
    }
    return std::move(listing.page_);
  }

 private:
  Listing(FanOut& fan_out, const ClusterRun& run, const Request& request)
      : fan_out_(fan_out),
        run_(run),
        request_(run.Addressed(request)),
        size_(PageSize(request.page_size())) {}

  absl::Status KeepOrder() {
    std::vector<size_t> servers = run_.holders();
    std::erase_if(servers, [&](size_t server) { return PartOf(server).done(); });
    // Ranks take turns in this order, so each server has about its share of a large page.
    const size_t each = std::clamp<size_t>(2 * size_ / std::max<size_t>(servers.size(), 1),
                                           std::min(size_, PageSize(0)), size_);
    ABSL_ASSIGN_OR_RETURN(auto answers, fan_out_.FromEach<Answer>(servers, [&](size_t server) {
      return Ask(server, each);
    }));
    const std::vector<int> taken = Merge(answers);
    page_.set_last_page(true);
    for (size_t i = 0; i < servers.size(); ++i) {
      v1::GroupPageToken::Part& part = PartOf(servers[i]);
      if (taken[i] == answers[i].tokens_size()) {
        part.set_token(answers[i].page().next_page_token());
        part.set_done(answers[i].page().last_page());
      } else if (taken[i] > 0) {
        part.set_token(answers[i].tokens(taken[i] - 1));
      }
      if (!part.done()) page_.set_last_page(false);
    }
    return absl::OkStatus();
  }

  // The last page is the one that ends a round of the servers.
  absl::Status TakeTurns() {
    page_.set_last_page(true);
    for (const size_t server : run_.holders()) {
      if (server < token_.turn()) continue;
      token_.set_turn(server);
      // Two servers' pages could be too long together.
      page_.set_last_page(Kind::Items(page_).empty());
      if (!page_.last_page()) break;
      ABSL_ASSIGN_OR_RETURN(Answer answer, Ask(server, size_));
      for (auto& item : Kind::Items(*answer.mutable_page())) Take(item);
      PartOf(server).set_token(answer.page().next_page_token());
      page_.set_last_page(answer.page().last_page());
      if (!page_.last_page()) break;
    }
    if (page_.last_page()) token_.set_turn(0);
    return absl::OkStatus();
  }

  v1::GroupPageToken::Part& PartOf(size_t server) {
    return *token_.mutable_parts(static_cast<int>(server));
  }

  // Its items have the numbers that are shown.
  absl::StatusOr<Answer> Ask(size_t server, size_t size) const {
    typename Kind::Question question;
    Request& own = *question.mutable_request() = request_;
    *own.mutable_filter() = run_.Widened(request_.filter());
    own.set_page_size(size);
    own.set_page_token(token_.parts(static_cast<int>(server)).token());
    ABSL_ASSIGN_OR_RETURN(Answer answer, fan_out_.Ask<Answer>(server, question));
    for (auto& item : Kind::Items(*answer.mutable_page())) {
      auto& owner = Kind::Owner(item);
      owner.set_attempt(run_.Shown(server, owner.rank(), owner.attempt()));
    }
    return answer;
  }

  // Fills the page, and returns how many of each answer's items that has used up.
  std::vector<int> Merge(std::vector<Answer>& answers) {
    const auto place = [first = keys::Prefix(keys::Table::kResult, 0).size(),
                        end = Kind::AttemptAt()](std::string_view token) {
      return token.substr(std::min(first, token.size()), end - first);
    };
    // Beyond the end of a page that is not a server's last, that server may have earlier items.
    std::optional<std::string_view> horizon;
    std::vector<std::tuple<std::string_view, uint32_t, size_t>> order;
    for (size_t i = 0; i < answers.size(); ++i) {
      Page& part = *answers[i].mutable_page();
      const std::string_view end = place(part.next_page_token());
      if (!part.last_page() && (!horizon || end < *horizon)) horizon = end;
      for (int j = 0; j < std::min(Kind::Items(part).size(), answers[i].tokens_size()); ++j) {
        order.emplace_back(place(answers[i].tokens(j)), Kind::Owner(Kind::Items(part)[j]).attempt(),
                           i);
      }
    }
    std::ranges::sort(order);
    std::vector<int> taken(answers.size());
    for (const auto& [at, attempt, i] : order) {
      const bool full = std::cmp_equal(Kind::Items(page_).size(), size_) || bytes_ > kMaxPageBytes;
      if (full || (horizon && at > *horizon)) break;
      Take(Kind::Items(*answers[i].mutable_page())[taken[i]++]);
    }
    return taken;
  }

  template <typename Item>
  void Take(Item& item) {
    if (!Chosen(request_.filter().attempts(), Kind::Owner(item).attempt())) return;
    bytes_ += item.ByteSizeLong();
    Kind::Items(page_).Add(std::move(item));
  }

  FanOut& fan_out_;
  const ClusterRun& run_;
  const Request request_;
  const size_t size_;
  v1::GroupPageToken token_;
  Page page_;
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<v1::ListResultsResponse> GatherResults(FanOut& fan_out,
                                                      const v1::ListResultsRequest& request) {
  return Listing<Results>::Gather(fan_out, request);
}

absl::StatusOr<v1::ListAlertsResponse> GatherAlerts(FanOut& fan_out,
                                                    const v1::ListAlertsRequest& request) {
  return Listing<Alerts>::Gather(fan_out, request);
}

}  // namespace probe
