// Pages through a run's alerts.
#include "absl/container/flat_hash_map.h"
#include "absl/status/status_macros.h"
#include "server/shard/handlers.h"
#include "server/shard/series.h"
#include "server/store/alert_keys.h"

namespace probe::shard {
namespace {

using keys::Table;

// A filter that few alerts meet must not make one page take long.
constexpr size_t kMostLookedAt = 100'000;

class AlertPage {
 public:
  AlertPage(const Database& database, uint32_t run, const v1::ListAlertsRequest& request)
      : database_(database), run_(run), request_(request), choice_(request.filter()) {}

  absl::StatusOr<v1::ListAlertsResponse> Read(
      google::protobuf::RepeatedPtrField<std::string>* tokens) && {
    const bool as_raised = request_.order() == v1::ListAlertsRequest::ORDER_RAISED;
    const std::string prefix = keys::Prefix(as_raised ? Table::kRaised : Table::kAlert, run_);
    std::string start = request_.page_token();
    if (!start.empty() && !start.starts_with(prefix)) {
      return absl::InvalidArgumentError("the page token is not of this run and order");
    }
    page_.set_next_page_token(start);
    page_.set_last_page(true);
    if (choice_.steps().empty()) return std::move(page_);
    if (!as_raised) {
      start = std::max(start, keys::Step(Table::kAlert, run_, choice_.steps().front().first));
    }
    size_t looked_at = 0;
    ABSL_RETURN_IF_ERROR(database_.Scan(
        prefix, start, [&](std::string_view at, std::string_view value) -> absl::StatusOr<bool> {
          if (!as_raised && keys::ParseStep(at).second > choice_.steps().back().last) return false;
          if (IsFull() || ++looked_at > kMostLookedAt) return page_.set_last_page(false), false;
          page_.set_next_page_token(std::string(at) + '\0');
          v1::RaisedAlert alert;
          ABSL_RETURN_IF_ERROR(as_raised ? database_.Get(value, alert) : ParseStored(value, alert));
          ABSL_RETURN_IF_ERROR(Offer(std::move(alert)));
          if (tokens != nullptr && tokens->size() < page_.alerts_size())
            *tokens->Add() = page_.next_page_token();
          return true;
        }));
    return std::move(page_);
  }

 private:
  bool IsFull() const {
    return std::cmp_greater_equal(page_.alerts_size(), PageSize(request_.page_size())) ||
           bytes_ >= kMaxPageBytes;
  }

  absl::Status Offer(v1::RaisedAlert alert) {
    const auto& rules = request_.filter().rules();
    if (!choice_.AdmitsStep(alert.step()) ||
        !choice_.AdmitsAttempt(alert.rank(), alert.attempt()) ||
        (!rules.empty() && std::ranges::find(rules, alert.rule()) == rules.end())) {
      return absl::OkStatus();
    }
    const auto [known, added] = series_.try_emplace(alert.series().id());
    std::optional<v1::Series>& series = known->second;
    if (added) {
      v1::Series found;
      ABSL_RETURN_IF_ERROR(database_.Get(keys::Series(run_, known->first), found));
      if (choice_.Admits(found)) series = std::move(found);
    }
    if (!series) return absl::OkStatus();
    *alert.mutable_series() = *series;
    bytes_ += alert.ByteSizeLong();
    *page_.add_alerts() = std::move(alert);
    return absl::OkStatus();
  }

  const Database& database_;
  const uint32_t run_;
  const v1::ListAlertsRequest& request_;
  const MonitorChoice choice_;
  absl::flat_hash_map<uint64_t, std::optional<v1::Series>> series_;  // Unset if it is not chosen.
  v1::ListAlertsResponse page_;
  size_t bytes_ = 0;
};

}  // namespace

absl::StatusOr<v1::ShardAlerts> ListAlerts(Context& context,
                                           const v1::ShardAlertsRequest& request) {
  v1::ShardAlerts answer;
  v1::PageOrder& order = *answer.mutable_order();
  // A key begins with this store's id of the run, and is in order up to its number for the attempt.
  order.set_first_byte(keys::Prefix(Table::kAlert, 0).size());
  order.set_end_byte(keys::kAttemptInAlert);
  ABSL_ASSIGN_OR_RETURN(*answer.mutable_page(),
                        AlertPage(context.database, context.run.id(), request.request())
                            .Read(request.with_order() ? order.mutable_tokens() : nullptr));
  return answer;
}

}  // namespace probe::shard
