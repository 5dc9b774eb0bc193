#include "server/monitor/alert_pages.h"
#include "server/monitor/curves.h"
#include "server/monitor/series.h"
#include "server/monitor/watched_run.h"
#include "server/peers/store_answers.h"
#include "server/store/alert_keys.h"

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

absl::Status TakeDepartures(WatchedRun& run, const v1::DeparturesQuestion& question) {
  std::vector<KeyedAlert> alerts;
  for (const auto& departure : question.departures()) {
    const v1::RaisedAlert& alert = departure.alert();
    const std::optional<std::string> key =
        keys::SameAlertOf({run.id, alert.rank(), alert.attempt()}, departure.key());
    if (!key) return absl::InvalidArgumentError("an alert's key is malformed");
    alerts.push_back({*key, alert});
  }
  if (!alerts.empty() || question.has_compared()) {
    ABSL_RETURN_IF_ERROR(
        run.RecordDepartures({question.compared().step(), question.compared().mark()}, alerts));
  }
  Wishes wishes;
  for (const auto& wish : question.wishes()) {
    wishes[{run.id, wish.attempt().rank(), wish.attempt().attempt()}] = wish.order();
  }
  return run.OrderCaptures(wishes);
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
  AddAboutRun<v1::DeparturesQuestion, v1::Done>(
      own, answers,
      [own, runs](Context*, uint32_t run, const auto& question, auto) -> absl::Status {
        ABSL_RETURN_IF_ERROR(TakeDepartures(*runs->Unread(run), question));
        // The step may be due only on another server, whose disk would outlast a power cut here.
        return question.departures().empty() ? absl::OkStatus() : own.writer.Sync();
      });
}

}  // namespace probe
