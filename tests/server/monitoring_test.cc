// The monitor's records, from an upload to the answers about them.
#include "common/record/monitoring.h"

#include <cmath>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "client/transport/flat_call.h"
#include "client/transport/monitoring_records.h"
#include "common/record/record.h"
#include "server/cluster/group.h"
#include "server/shard/due_steps.h"
#include "server/shard/series.h"
#include "tests/server/open_store.h"
#include "tests/support.h"

namespace probe {
namespace {

using keys::Table;
using testing::ElementsAre;
using testing::IsEmpty;

// A reading of 100 elements, in text format. Its names have text, and no ids.
std::string Reading(std::string_view stream, std::string_view name, double norm,
                    std::string_view more = "") {
  return absl::StrCat(
      "readings { stream: STREAM_", stream, " name { text: '", name,
      "' } elements: 100 statistics { ",
      std::isnan(norm) ? "nan_count: 1" : absl::StrCat("sum_of_squares: ", norm * norm), " } ",
      more, " }");
}

std::string Gradient(double norm) { return Reading("UNREDUCED_GRADIENT", "w", norm); }

std::string AlertOnReading(int reading) {
  return absl::StrCat("alerts { reading: ", reading, " rule { text: 'own' } }");
}

class MonitoredRank {
 public:
  MonitoredRank(OpenStore& store, uint32_t rank, const std::string& job = "job") {
    auto hello = FromText<v1::Hello>("protocol_version: 3 run: 'r' environment { world_size: 4 }");
    hello.set_rank(rank);
    hello.set_token(absl::StrCat(job, NoiseOf(rank, 16)).substr(0, 16));
    hello.mutable_environment()->set_job(job);
    upload_ = Upload::Open(store.destination, hello, Verdicts::kRefused).value();
  }

  absl::Status TrySend(uint64_t step, const std::string& monitoring, const std::string& more = "") {
    Received received;
    v1::Batch& batch = *received.request->mutable_batch();
    batch.set_earlier_records(position_);
    v1::Entry& entry = *batch.add_entries();
    entry.set_position(++position_);
    v1::Call& call = *entry.mutable_call() = FromText<v1::Call>(
        absl::StrCat("kind: KIND_MONITORING op { name { text: 'monitor' } } monitoring {",
                     monitoring, "}", more));
    call.set_sequence(position_);
    call.set_step(step);
    ForEachName(call, [&](v1::Name& name) {
      name.set_id(names_.emplace(name.text(), names_.size() + 1).first->second);
      *batch.mutable_dictionary()->add_names() = name;
      name.clear_text();
    });
    return upload_->Take(std::move(received));
  }
  void Send(uint64_t step, const std::string& monitoring) {
    ASSERT_THAT(TrySend(step, monitoring), IsOk());
  }
  v1::UploadResponse Acknowledge() { return upload_->Acknowledge().value(); }

 private:
  std::unique_ptr<Upload> upload_;
  std::map<std::string, uint32_t> names_;
  uint64_t position_ = 0;
};

class Monitoring : public testing::Test {
 protected:
  std::vector<v1::Curve> Curves(v1::ReadCurvesRequest& request) const {
    std::vector<v1::Curve> curves;
    request.set_run("r");
    v1::ReadCurvesRequest next = request;
    EXPECT_THAT(store.engine.Stream<v1::ReadCurvesResponse>(
                    {}, request,
                    [&](const v1::ReadCurvesResponse& page) {
                      curves.insert(curves.end(), page.curves().begin(), page.curves().end());
                      if (!page.attempts().empty()) *next.mutable_after() = page.attempts();
                      return true;
                    }),
                IsOk());
    request = next;
    return curves;
  }

  // Each as "name rank@step".
  std::vector<std::string> Points(v1::ReadCurvesRequest& request) const {
    std::vector<std::string> points;
    for (const v1::Curve& curve : Curves(request)) {
      for (const v1::Point& point : curve.points()) {
        points.push_back(absl::StrCat(curve.series().name(), " ", curve.rank(), "@", point.step()));
      }
    }
    return points;
  }
  std::vector<std::string> Points(const std::string& request) const {
    auto parsed = FromText<v1::ReadCurvesRequest>(request);
    return Points(parsed);
  }

  // Likewise. It takes them two to a page.
  std::vector<std::string> Alerts(const std::string& text = "") const {
    auto request = FromText<v1::ListAlertsRequest>("run: 'r' page_size: 2 " + text);
    std::vector<std::string> alerts;
    for (v1::ListAlertsResponse page; !page.last_page();) {
      page = store.engine.Ask<v1::ListAlertsResponse>({}, request).value();
      request.set_page_token(page.next_page_token());
      for (const v1::RaisedAlert& alert : page.alerts()) {
        alerts.push_back(absl::StrCat(alert.series().name(), " ", alert.rank(), "@", alert.step()));
      }
    }
    return alerts;
  }

  std::vector<MonitoredRank> Ranks(uint32_t count, const std::string& job = "job") {
    std::vector<MonitoredRank> ranks;
    ranks.reserve(count);
    for (uint32_t rank = 0; rank < count; ++rank) ranks.emplace_back(store, rank, job);
    return ranks;
  }

  absl::Status CompareNow() const {
    const auto request = FromText<v1::GetMonitoringRequest>("run: 'r' compare_peers: true");
    return group.engine().Ask<v1::GetMonitoringResponse>({}, request).status();
  }

  TemporaryFolder folder;
  OpenStore store{folder.path()};
  Group group{{}, store.ShardParts()};
};

constexpr char kOfFour[] = "monitored_ranks: 4 peer_threshold: 10 on_alert { full_steps: 2 }";

TEST_F(Monitoring, FiltersChooseNamesByWholePartsAndStepsByRanges) {
  for (uint32_t rank = 0; rank < 2; ++rank) {
    MonitoredRank sender(store, rank);
    for (int step = 0; step < 6; ++step) {
      sender.Send(step, Reading("REDUCED_GRADIENT", "layers.1.w", 1, "order: 1") +
                            Reading("REDUCED_GRADIENT", "layers.10.w", 1, "order: 2") +
                            Reading("ACTIVATION", "head", 1));
    }
  }
  EXPECT_THAT(
      Points("filter { names: 'layers.1' ranks: 1 steps { first: 4 last: 9 } steps { last: 0 } "
             "steps { first: 5 last: 5 } }"),
      ElementsAre("layers.1.w 1@0", "layers.1.w 1@4", "layers.1.w 1@5"));
  EXPECT_THAT(Points("latest: true filter { names: '1*.w' ranks: 0 }"),
              ElementsAre("layers.1.w 0@5", "layers.10.w 0@5"));
  EXPECT_THAT(Points("latest: true filter { streams: STREAM_ACTIVATION }"),
              ElementsAre("head 0@5", "head 1@5"));
  EXPECT_THAT(Points("filter { steps { first: 3 last: 2 } }"), IsEmpty());
}

TEST_F(Monitoring, AFollowerGetsEachReadingOnceAndNoHalfStep) {
  MonitoredRank rank(store, 0);
  v1::ReadCurvesRequest request;
  rank.Send(0, Reading("ACTIVATION", "a", 1) + "continued: true");
  EXPECT_THAT(Points(request), IsEmpty());
  rank.Send(0, Gradient(1));
  rank.Send(1, Reading("ACTIVATION", "a", 1) + "continued: true");
  EXPECT_THAT(Points(request), ElementsAre("a 0@0", "w 0@0"));
  EXPECT_THAT(Points(request), IsEmpty());
  rank.Send(1, Gradient(1));
  MonitoredRank(store, 1).Send(0, Gradient(1));
  EXPECT_THAT(Points(request), ElementsAre("a 0@1", "w 0@1", "w 1@0"));
}

TEST_F(Monitoring, ThinningKeepsTheEndsSpikesDipsAndNans) {
  MonitoredRank rank(store, 0);
  constexpr int kSteps = 10'500;
  const std::map<int, double> planted = {{777, 90}, {778, NAN}, {5000, 0.01}, {10'001, 50}};
  for (int step = 0; step < kSteps; ++step) {
    rank.Send(step, Gradient(planted.contains(step) ? planted.at(step) : 2 + std::sin(step)));
  }
  const std::vector<std::string> thinned = Points("max_points: 50");
  EXPECT_LE(thinned.size(), 50);
  EXPECT_THAT(thinned, testing::IsSupersetOf(
                           {"w 0@0", "w 0@777", "w 0@778", "w 0@5000", "w 0@10001", "w 0@10499"}));
  EXPECT_EQ(Points("").size(), kSteps);
  EXPECT_EQ(Points("max_points: 50 filter { steps { first: 100 last: 149 } }").size(), 50);
}

TEST_F(Monitoring, AlertsAreListedAsTheirTensorsCameAbout) {
  const auto alarming = [](std::initializer_list<std::string> readings) {
    std::string text;
    for (int i = 0; const std::string& reading : readings) text += reading + AlertOnReading(i++);
    return text;
  };
  MonitoredRank first(store, 0), last(store, 1), peer(store, 2);
  first.Send(4, alarming({Reading("ACTIVATION", "next step", 1, "micro_step: 0")}));
  first.Send(3,
             alarming({Reading("WEIGHT_AFTER", "updated", 1), Reading("WEIGHT_BEFORE", "weight", 1),
                       Reading("REDUCED_GRADIENT", "reduced", 1),
                       Reading("ACTIVATION", "micro 1", 1, "micro_step: 1"),
                       Reading("ACTIVATION_GRADIENT", "back", 1, "micro_step: 0"),
                       Reading("ACTIVATION", "chunk 1", 1, "micro_step: 0 virtual_stage: 1"),
                       Reading("ACTIVATION", "second", 1, "micro_step: 0 order: 9"),
                       Reading("ACTIVATION", "first", 1, "micro_step: 0 order: 8")}));
  last.Send(3, "pipeline_stage: 1 " +
                   alarming({Reading("ACTIVATION", "first", 1, "micro_step: 0"),
                             Reading("ACTIVATION_GRADIENT", "back", 1, "micro_step: 0 order: 5")}));
  peer.Send(3, alarming({Reading("UNREDUCED_GRADIENT", "unreduced", 1, "order: 99")}));
  EXPECT_THAT(Alerts(), ElementsAre("first 0@3", "second 0@3", "first 1@3", "chunk 1 0@3",
                                    "back 1@3", "back 0@3", "micro 1 0@3", "unreduced 2@3",
                                    "reduced 0@3", "weight 0@3", "updated 0@3", "next step 0@4"));
  EXPECT_EQ(Alerts("order: ORDER_RAISED").front(), "next step 0@4");
  EXPECT_THAT(Alerts("filter { names: 'back' ranks: 1 rules: 'own' }"), ElementsAre("back 1@3"));
  EXPECT_THAT(Alerts("filter { steps { first: 4 last: 4 } }"), ElementsAre("next step 0@4"));
  EXPECT_THAT(store.Damage(), IsEmpty());
}

TEST_F(Monitoring, AnUnreducedGradientHasItsPlaceInTheLastBackwardPass) {
  MonitoredRank(store, 0).Send(
      0, Reading("ACTIVATION_GRADIENT", "late layer", 1, "micro_step: 2 order: 1") +
             Reading("UNREDUCED_GRADIENT", "its weight", 1, "order: 2") +
             Reading("ACTIVATION_GRADIENT", "early layer", 1, "micro_step: 2 order: 3") +
             AlertOnReading(2) + AlertOnReading(1) + AlertOnReading(0));
  EXPECT_THAT(Alerts(), ElementsAre("late layer 0@0", "its weight 0@0", "early layer 0@0"));
}

TEST_F(Monitoring, ADepartureOrdersOneCaptureOnEveryRankThatHasNotBegunOne) {
  std::vector<MonitoredRank> ranks = Ranks(4);
  for (int step = 0; step < 8; ++step) {
    for (int rank = 0; rank < 4; ++rank) {
      const bool spikes = rank == 2 && step >= 5;
      ranks[rank].Send(step,
                       kOfFour + Gradient(spikes ? 50 : 1) + (spikes ? AlertOnReading(0) : ""));
    }
  }
  ASSERT_THAT(CompareNow(), IsOk());
  EXPECT_THAT(Alerts("filter { rules: 'PeerDeparture' }"), ElementsAre("w 2@5", "w 2@6", "w 2@7"));
  for (int rank = 0; rank < 4; ++rank) {
    const v1::UploadResponse response = ranks[rank].Acknowledge();
    EXPECT_EQ(response.control().full_steps(), rank == 2 ? 0 : 2);
    EXPECT_EQ(response.control().serial(), rank == 2 ? 0 : 1);
    EXPECT_FALSE(response.has_undelivered());
  }
  EXPECT_THAT(store.Damage(), IsEmpty());
}

TEST_F(Monitoring, AStepWaitsForAConnectedRankAndIsTakenAgainForALateOne) {
  std::vector<MonitoredRank> ranks = Ranks(3);
  ranks[0].Send(0, kOfFour + Gradient(NAN));
  ranks[1].Send(0, kOfFour + Gradient(1));
  ASSERT_THAT(CompareNow(), IsOk());
  EXPECT_EQ(DueSteps(store.reader.database(), v1::STEP_CHECK_OUTLIERS, 1)->size(), 1);
  ranks[2].Send(0, kOfFour + Gradient(1));
  ASSERT_THAT(CompareNow(), IsOk());
  EXPECT_THAT(Alerts(), ElementsAre("w 0@0"));
  MonitoredRank(store, 3).Send(0, kOfFour + Gradient(NAN));
  ASSERT_THAT(CompareNow(), IsOk());
  EXPECT_THAT(Alerts("order: ORDER_RAISED"), ElementsAre("w 0@0", "w 3@0"));
  EXPECT_EQ(DueSteps(store.reader.database(), v1::STEP_CHECK_OUTLIERS, 1)->size(), 0);
}

TEST_F(Monitoring, OtherStagesSlicesAndJobsAreNoPeers) {
  std::vector<MonitoredRank> ranks = Ranks(4);
  ranks[0].Send(0, kOfFour + Gradient(1));
  ranks[1].Send(0, kOfFour + Gradient(1));
  ranks[2].Send(0, kOfFour + Gradient(1e6) + "pipeline_stage: 1");
  ranks[3].Send(0, kOfFour + Gradient(1e6) + "tensor_rank: 1");
  MonitoredRank(store, 5, "later").Send(0, kOfFour + Gradient(1e6));
  ASSERT_THAT(CompareNow(), IsOk());
  EXPECT_EQ(DueSteps(store.reader.database(), v1::STEP_CHECK_OUTLIERS, 1)->size(), 0);
  EXPECT_THAT(Alerts(), IsEmpty());
}

TEST_F(Monitoring, MalformedRecordsAreRefusedWithTheirCause) {
  MonitoredRank rank(store, 0);
  std::string many;
  for (int i = 0; i <= kMaxReadings; ++i) many += "readings {}";
  for (const auto& [monitoring, cause] : std::map<std::string, std::string>{
           {"readings { name { text: 'w' } }", "no stream"},
           {"readings { stream: STREAM_ADHOC }", "no name"},
           {Gradient(1) + AlertOnReading(1), "an alert on no reading"},
           {Gradient(1) + "alerts {}", "no rule"},
           {"peer_threshold: nan", "not above 1"},
           {"on_alert { mode: MODE_OFF }", "more than a capture"},
           {"on_alert { full_steps: 101 }", "the limit is 100"},
           {many, "the limit is 16,384"}}) {
    EXPECT_THAT(rank.TrySend(0, monitoring),
                StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(cause)));
  }
  EXPECT_THAT(rank.TrySend(0, "", "frame: 1"), StatusIs(absl::StatusCode::kInvalidArgument));
  EXPECT_THAT(MonitoredAttempts(store.reader, 1).value(), IsEmpty());
}

TEST_F(Monitoring, ReadersOfCallsMeetNone) {
  MonitoredRank(store, 0).Send(7, Gradient(1));
  const auto source = store.engine.OpenSource({}, "r", {}).value();
  EXPECT_THAT(source->attempts().at(0).steps, IsEmpty());
  EXPECT_THAT(store.engine.Answer({}, FromText<v1::ReadCallsRequest>("run: 'r'"),
                                  [](const auto&) { return false; }),
              IsOk());
  const stored::Attempt record = store.reader.Attempt({1, 0, 0}).value();
  EXPECT_EQ(record.attempt().records() + record.last_step() + record.last_sequence(), 0);
}

TEST_F(Monitoring, DeletingTheRunLeavesNothing) {
  std::vector<MonitoredRank> ranks = Ranks(2);
  ranks[0].Send(0, kOfFour + Gradient(1) + AlertOnReading(0));
  ASSERT_THAT(store.writer->EraseRun(1), IsOk());
  for (char table = 'a'; table <= 'z'; ++table) {
    EXPECT_THAT(
        store.database->Scan({table}, "", [](auto, auto) { return absl::DataLossError("a key"); }),
        IsOk())
        << table;
  }
}

class LostTable : public Monitoring, public testing::WithParamInterface<Table> {};

TEST_P(LostTable, IsFoundByTheCheck) {
  MonitoredRank(store, 0).Send(0, Gradient(1) + AlertOnReading(0));
  ASSERT_THAT(store.Damage(), IsEmpty());
  Database::Batch batch(*store.database);
  batch.DeletePrefix(keys::Prefix(GetParam(), 1));
  ASSERT_THAT(store.database->Write(batch), IsOk());
  EXPECT_THAT(store.Damage(),
              testing::Contains(GetParam() == Table::kMonitoring ? "totals" : "series"));
}

INSTANTIATE_TEST_SUITE_P(Monitoring, LostTable,
                         testing::Values(Table::kMonitoring, Table::kPoint, Table::kSeries,
                                         Table::kAlert, Table::kRaised),
                         [](const auto& each) {
                           return std::string(1, static_cast<char>(each.param));
                         });

TEST(SplitMonitoring, EachAlertStaysWithItsReadingInALongStep) {
  std::vector<probe_reading> readings(1300, {.stream = 1, .name = 1});
  for (uint32_t i = 0; i < readings.size(); ++i) readings[i].order = i;
  const std::string long_message(5000, 'x');
  const std::vector<probe_alert> alerts = {
      {.value = 1299, .message = long_message.c_str(), .reading = 1299, .rule = 1},
      {.value = 512, .message = "\xff", .reading = 512, .rule = 1}};
  std::vector<bool> continued;
  std::vector<uint32_t> alerted;
  size_t count = 0;
  SplitMonitoring(
      {.reading_count = 1300,
       .alert_count = 2,
       .readings = readings.data(),
       .alerts = alerts.data()},
      [&](probe_call& record) {
        v1::Call call;
        EncodeFlatCall(reinterpret_cast<const char*>(&record), call);
        EXPECT_THAT(ValidateMonitoring(call), IsOk());
        continued.push_back(call.monitoring().continued());
        count += call.monitoring().readings_size();
        for (const v1::Alert& alert : call.monitoring().alerts()) {
          alerted.push_back(call.monitoring().readings(static_cast<int>(alert.reading())).order());
        }
      });
  EXPECT_EQ(count, 1300);
  EXPECT_THAT(continued, ElementsAre(true, true, false));
  EXPECT_THAT(alerted, ElementsAre(512, 1299));
}

}  // namespace
}  // namespace probe
