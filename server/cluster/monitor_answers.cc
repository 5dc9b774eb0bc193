#include "server/cluster/store_answers.h"
#include "server/shard/alert_pages.h"
#include "server/shard/curves.h"
#include "server/shard/series.h"
#include "server/store/alert_keys.h"
#include "server/watch/watched_run.h"

namespace probe {
namespace {

absl::Status SendReadings(WatchedRun& run, const v1::ReadingsQuestion& question,
                          Reply<v1::Call> reply) {
  bool heard = true;
  for (const v1::CallId& attempt : question.attempts()) {
    const AttemptKey key{run.id, attempt.rank(), attempt.attempt()};
    ABSL_RETURN_IF_ERROR(run.ForEachRecord(
        {&key, 1}, question.step(),
        [&](const AttemptKey&, const v1::Call& call) { heard = heard && reply(call); }));
    if (!heard || !reply({})) return absl::CancelledError("the reader has gone");
  }
  return absl::OkStatus();
}

absl::Status TakeRankOutliers(WatchedRun& run, const v1::RankOutliersQuestion& question) {
  std::vector<KeyedAlert> alerts;
  for (const auto& outlier : question.outliers()) {
    const v1::RaisedAlert& alert = outlier.alert();
    const std::optional<std::string> key =
        keys::SameAlertOf({run.id, alert.rank(), alert.attempt()}, outlier.key());
    if (!key) return absl::InvalidArgumentError("an alert's key is malformed");
    alerts.push_back({*key, alert});
  }
  if (!alerts.empty() || question.has_compared()) {
    ABSL_RETURN_IF_ERROR(
        run.RecordRankOutliers({question.compared().step(), question.compared().mark()}, alerts));
  }
  CaptureOrders captures;
  for (const auto& capture : question.captures()) {
    captures[{run.id, capture.attempt().rank(), capture.attempt().attempt()}] = capture.order();
  }
  return run.OrderCaptures(captures);
}

}  // namespace

void AddMonitorAnswers(const OwnParts& own, Answers& answers) {
  using Context = Answers::Context;
  const auto runs = std::make_shared<StoreWatchedRuns>(own.reader, own.writer, own.presence);
  AddAboutRun<v1::ListSeriesRequest, v1::ListSeriesResponse>(
      own, answers, [own](Context*, uint32_t run, const auto& request, auto reply) -> absl::Status {
        ABSL_ASSIGN_OR_RETURN(const auto chosen,
                              ChosenSeries(own.reader, run, MonitorChoice(request.filter())));
        return SendSeries(chosen, reply);
      });
  AddAboutRun<v1::ReadCurvesRequest, v1::ReadCurvesResponse>(
      own, answers, [own](Context* context, uint32_t run, const auto& request, auto reply) {
        return ReadCurvePages(
            own.reader, run, request, [context] { return context->IsCancelled(); }, reply);
      });
  AddAboutRun<v1::AlertsQuestion, v1::AlertsAnswer>(
      own, answers,
      [own](Context*, uint32_t run, const auto& question, auto reply) -> absl::Status {
        v1::AlertsAnswer answer;
        ABSL_ASSIGN_OR_RETURN(
            *answer.mutable_page(),
            ListAlertPage(own.reader, run, question.request(), answer.mutable_tokens()));
        reply(answer);
        return absl::OkStatus();
      });
  AddAboutRun<v1::ReadingsQuestion, v1::Call>(
      own, answers, [runs](Context*, uint32_t run, const auto& question, auto reply) {
        return SendReadings(*runs->Unread(run), question, reply);
      });
  AddAboutRun<v1::RankOutliersQuestion, v1::Done>(
      own, answers,
      [own, runs](Context*, uint32_t run, const auto& question, auto) -> absl::Status {
        ABSL_RETURN_IF_ERROR(TakeRankOutliers(*runs->Unread(run), question));
        // The step may be due only on another server, whose disk would outlast a power cut here.
        return question.outliers().empty() ? absl::OkStatus() : own.writer.Sync();
      });
}

}  // namespace probe
