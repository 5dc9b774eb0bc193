// A real server with no workers, whose one peer says what the test tells it to.

#include "server/cluster/group.h"

#include "absl/strings/numbers.h"
#include "grpcpp/grpcpp.h"
#include "probe/v1/admin.pb.h"
#include "probe/v1/ingest.grpc.pb.h"
#include "probe/v1/query.grpc.pb.h"
#include "server/server.h"
#include "tests/server/store_fixture.h"

namespace probe {
namespace {

using testing::ElementsAre;

// A server never dials itself.
constexpr char kSelf[] = "self.invalid:1";

// Server 1 of 2. It has the same part of every run that it is given.
class FakePeer final : public Queries {
 public:
  FakePeer() {
    PrepareGrpc();
    grpc::ServerBuilder builder;
    service_.RegisterWith(builder);
    server_ = builder.AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port_)
                  .BuildAndStart();
  }
  ~FakePeer() override { server_->Shutdown(absl::ToChronoTime(absl::Now())); }

  absl::Status Answer(const Caller&, const Message& request, Reply<Message> reply) const override {
    using google::protobuf::DynamicCastMessage;
    if (const auto* asked = DynamicCastMessage<v1::GetInventoryRequest>(&request)) {
      const std::string run = asked->run().substr(0, asked->run().find('@'));
      if (!inventory || !runs.contains(run)) return absl::NotFoundError("no such run");
      v1::RunInventory answer = inventory();
      answer.set_job_name(run + "@0");
      return Send<Message>(reply, answer);
    }
    if (const auto* asked = DynamicCastMessage<v1::ShardSummaryRequest>(&request)) {
      v1::ShardSummary answer;
      answer.mutable_summary()->set_oldest_pending_ticket(asked->unix_microseconds() + 1);
      return Send<Message>(reply, answer);
    }
    return Send(reply, *NewMessage(*MethodFor(ShardServices(), request)->output_type()));
  }

  std::string address() const { return JoinHostPort("127.0.0.1", port_); }

  // These two are set before it is asked.
  std::set<std::string> runs;
  std::function<v1::RunInventory()> inventory;

 private:
  QueryServices service_{ShardServices(), *this, std::bind_front(AdmitPeer, Seat{1, 2})};
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

// With a rank that has just been written to, by a clock that is `fast`.
v1::RunInventory JustWritten(const std::string& state, absl::Duration fast) {
  auto inventory = FromText<v1::RunInventory>("attempts { rank: 1 " + state + " }");
  const absl::Time now = absl::Now() + fast;
  inventory.mutable_attempts(0)->set_updated_unix_seconds(absl::ToUnixSeconds(now) - 5);
  inventory.set_unix_nanoseconds(absl::ToUnixNanos(now));
  return inventory;
}

class GroupTest : public StoreTest {
 protected:
  void Serve(const StoreLimits& limits = {}) {
    store_->Judge();
    store_.reset();
    server_ = Server::Start({.data = path(),
                             .port = 0,
                             .tls_path = "",
                             .peers = {kSelf, peer_.address()},
                             .workers = 0,
                             .store = limits})
                  .value();
    channel_ = Endpoint{server_->address(), ""}.Open().value();
  }

  absl::StatusOr<v1::GetSummaryResponse> Summary(const std::string& run) const {
    grpc::ClientContext context;
    v1::GetSummaryRequest request;
    request.set_run(run);
    v1::GetSummaryResponse summary;
    ABSL_RETURN_IF_ERROR(
        FromGrpc(v1::QueryService::NewStub(channel_)->GetSummary(&context, request, &summary)));
    return summary;
  }

  // The peer may go on saying that it has the run, though with no attempts in its summary.
  void AwaitDeletion(const std::string& run) const {
    const absl::Time deadline = absl::Now() + absl::Seconds(30);
    while (true) {
      const absl::StatusOr<v1::GetSummaryResponse> summary = Summary(run);
      if (summary.ok() ? summary->attempts().empty() : absl::IsNotFound(summary.status())) return;
      ASSERT_LT(absl::Now(), deadline) << run << " has not been deleted";
      absl::SleepFor(absl::Milliseconds(50));
    }
  }

  // Of four runs, one is too many. Returns those that are left once `goes` has gone.
  std::vector<std::string> ShedOne(const std::string& goes) {
    for (const char* run : {"a", "b", "c", "d"}) Fill(run, {"fail"}, 4 * kMiB);
    peer_.runs = {"a"};
    Serve({.keep_bytes = 15 * kMiB});
    AwaitDeletion(goes);
    server_.reset();
    Open();
    return store_->Runs();
  }

  FakePeer peer_;
  std::unique_ptr<Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

TEST_F(GroupTest, AQuestionFromAFastClockEndsNoWaitForALaterCall) {
  Fill("r", {"pass"}, 1000);
  Serve();
  v1::ShardSummaryRequest question;
  question.set_run("r");
  question.set_unix_microseconds(absl::ToUnixMicros(absl::Now() + absl::Hours(1)));
  const PeerShard from_peer({server_->address(), ""}, {0, 2});
  const auto answer = from_peer.Ask<v1::ShardSummary>({}, question);
  ASSERT_THAT(answer, IsOk());
  EXPECT_EQ(answer->summary().oldest_pending_ticket(), question.unix_microseconds() + 1);

  grpc::ClientContext context;
  const auto stream = v1::IngestService::NewStub(channel_)->Upload(&context);
  stream->Write(FromText<v1::UploadRequest>(
      "hello { protocol_version: 3 run: 'r' rank: 2 token: 'aaaaaaaaaaaaaaaa' }"));
  stream->Write(FromText<v1::UploadRequest>(R"(batch {
      dictionary { names { id: 1 text: "aten::neg" } }
      entries { position: 1 call { sequence: 1 op { name { id: 1 } } } } })"));
  stream->WritesDone();
  for (v1::UploadResponse ignored; stream->Read(&ignored);) continue;
  ASSERT_TRUE(stream->Finish().ok());

  const v1::GetSummaryResponse first = Summary("r").value();
  ASSERT_EQ(first.counts().pending(), 1);
  EXPECT_LE(first.oldest_pending_ticket(), first.newest_ticket());
  EXPECT_LE(Summary("r")->oldest_pending_ticket(), first.newest_ticket());
}

TEST_F(GroupTest, BySizeARunThatIsLiveOnAnotherServerIsPassedOverForTheNext) {
  peer_.inventory = [] {
    return FromText<v1::RunInventory>("attempts { rank: 1 connected: true }");
  };
  EXPECT_THAT(ShedOne("b"), ElementsAre("a", "c", "d"));
}

TEST_F(GroupTest, ARankThatHasJustLeftAServerWithASlowClockIsLive) {
  peer_.inventory = [] { return JustWritten("", -absl::Hours(1)); };
  EXPECT_THAT(ShedOne("b"), ElementsAre("a", "c", "d"));
}

TEST_F(GroupTest, ARunThatHasEndedOnAServerWithAFastClockCanGo) {
  peer_.inventory = [] { return JustWritten("finished: true", absl::Hours(1)); };
  EXPECT_THAT(ShedOne("a"), ElementsAre("b", "c", "d"));
}

TEST_F(GroupTest, TheTensorsOfAnExpiredRunAgeWhileAnotherServerHoldsOnToIt) {
  const auto calls = Fill("r", {"pass"});
  store_->Judge();
  ExpiredRuns expired;
  const std::atomic<bool> stop = false;
  Retention retention(store_->parts(), &expired,
                      {.keep_tensors = absl::Hours(1), .keep_runs = absl::Hours(2)}, nullptr, stop);
  ASSERT_THAT(retention.Sweep(absl::Now() + absl::Hours(3)), IsOk());
  EXPECT_THAT(expired.Take(), ElementsAre(testing::Key("r@0")));
  EXPECT_THAT(store_->Tensor(calls[0]), Removed());
}

TEST_F(GroupTest, ReadingsThatHaveJustReachedAServerWithASlowClockAreNew) {
  peer_.runs = {"r"};
  peer_.inventory = [] {
    v1::RunInventory inventory = JustWritten("", -absl::Hours(1));
    inventory.add_due()->set_mark(absl::StrCat(inventory.unix_nanoseconds()));
    return inventory;
  };
  const PeerShard peer({peer_.address(), ""}, {1, 2});
  const Shards shards({{&store_->shard}, {&peer}}, 0);
  const int64_t before = absl::GetCurrentTimeNanos();
  FanOut fan_out(shards, {});
  const auto run = ShardedRun::FindHolders(fan_out, "r").value();
  const int64_t marked = absl::ToUnixNanos(LastArrival(run, 0));
  EXPECT_GE(marked, before);
  EXPECT_LE(marked, absl::GetCurrentTimeNanos());
}

}  // namespace
}  // namespace probe
