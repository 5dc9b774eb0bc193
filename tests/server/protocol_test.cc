// A real server with no workers, driven through gRPC.

#include <fstream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "common/net/channel.h"
#include "common/record/content.h"
#include "common/record/record.h"
#include "grpcpp/grpcpp.h"
#include "probe/v1/ingest.grpc.pb.h"
#include "probe/v1/query.grpc.pb.h"
#include "server/server.h"
#include "server/store/database.h"
#include "server/store/keys.h"
#include "tests/support.h"

namespace probe {
namespace {

constexpr std::string_view kNames = R"(dictionary { names { id: 1 text: "aten::neg" } })";

std::string CallEntry(int position, std::string_view more = "") {
  return absl::StrCat("entries { position: ", position, " call { sequence: ", position,
                      " op { name { id: 1 } } ", more, " } }");
}

v1::UploadRequest Hello(char token, uint32_t version = kProtocolVersion) {
  return FromText<v1::UploadRequest>(absl::StrCat(
      "hello { protocol_version: ", version, " run: 'r' token: '", std::string(16, token), "' }"));
}

// A stream that stays open.
struct Client {
  Client(const std::shared_ptr<grpc::Channel>& channel, char token)
      : stream(v1::IngestService::NewStub(channel)->Upload(&context)), welcome(Ask(Hello(token))) {}
  ~Client() {
    stream->WritesDone();
    for (v1::UploadResponse last; stream->Read(&last);) continue;
    EXPECT_TRUE(stream->Finish().ok());
  }

  v1::UploadResponse Ask(const v1::UploadRequest& request) const {
    v1::UploadResponse response;
    EXPECT_TRUE(stream->Write(request) && stream->Read(&response));
    return response;
  }
  v1::UploadResponse Poll() const {
    return Ask(FromText<v1::UploadRequest>("batch { acknowledge: true }"));
  }

  grpc::ClientContext context;
  std::unique_ptr<grpc::ClientReaderWriter<v1::UploadRequest, v1::UploadResponse>> stream;
  v1::UploadResponse welcome;
};

class ProtocolTest : public testing::Test {
 protected:
  void SetUp() override { Restart(); }

  absl::StatusOr<std::unique_ptr<Server>> Start() const {
    return Server::Start({.data = folder_.path(), .port = 0, .tls_path = "", .workers = 0});
  }

  void Restart() {
    server_.reset();
    auto started = Start();
    ASSERT_THAT(started, IsOk());
    server_ = *std::move(started);
    channel_ = *Endpoint{server_->address(), ""}.Open();
  }

  // Sends one stream, and returns the last acknowledgement.
  absl::StatusOr<v1::UploadResponse> Upload(const std::string& batch, char token = 'a',
                                            uint32_t version = kProtocolVersion) const {
    grpc::ClientContext context;
    const auto stream = v1::IngestService::NewStub(channel_)->Upload(&context);
    stream->Write(Hello(token, version));
    stream->Write(FromText<v1::UploadRequest>("batch { " + batch + " }"));
    stream->WritesDone();
    v1::UploadResponse last;
    for (v1::UploadResponse next; stream->Read(&next);) last = next;
    absl::Status status = FromGrpc(stream->Finish());
    if (!status.ok()) return status;
    return last;
  }

  std::vector<std::pair<uint32_t, uint64_t>> Stored(uint32_t page_size = 0) const {
    v1::ListResultsRequest request;
    request.set_run("r");
    request.set_page_size(page_size);
    std::vector<std::pair<uint32_t, uint64_t>> calls;
    for (v1::ListResultsResponse page; !page.last_page();
         request.set_page_token(page.next_page_token())) {
      grpc::ClientContext context;
      if (!v1::QueryService::NewStub(channel_)->ListResults(&context, request, &page).ok()) break;
      for (const v1::Result& result : page.results())
        calls.emplace_back(result.id().attempt(), result.id().sequence());
    }
    return calls;
  }

  v1::GetSummaryResponse Summary() const {
    grpc::ClientContext context;
    v1::GetSummaryResponse summary;
    EXPECT_TRUE(v1::QueryService::NewStub(channel_)
                    ->GetSummary(&context, FromText<v1::GetSummaryRequest>("run: 'r'"), &summary)
                    .ok());
    return summary;
  }

  // All its pages as one.
  absl::StatusOr<v1::ReadCallsResponse> ReadCalls(const std::string& fields) const {
    grpc::ClientContext context;
    const auto stream = v1::QueryService::NewStub(channel_)->ReadCalls(
        &context, FromText<v1::ReadCallsRequest>("run: 'r' " + fields));
    v1::ReadCallsResponse all;
    for (v1::ReadCallsResponse page; stream->Read(&page);) all.MergeFrom(page);
    if (absl::Status status = FromGrpc(stream->Finish()); !status.ok()) return status;
    return all;
  }

  absl::StatusOr<std::string> ReadChunk(const std::string& bytes) const {
    v1::ReadChunksRequest request;
    request.set_run("r");
    request.set_digests(View(DigestOf(bytes)));
    grpc::ClientContext context;
    const auto stream = v1::QueryService::NewStub(channel_)->ReadChunks(&context, request);
    std::string read;
    for (v1::ReadChunksResponse page; stream->Read(&page);)
      read += std::string(page.chunks(0).data());
    if (absl::Status status = FromGrpc(stream->Finish()); !status.ok()) return status;
    return read;
  }

  // Returns how many ranks it is for.
  absl::StatusOr<uint32_t> Order(const std::string& fields) const {
    grpc::ClientContext context;
    v1::ControlRunResponse response;
    const grpc::Status status = v1::QueryService::NewStub(channel_)->ControlRun(
        &context, FromText<v1::ControlRunRequest>("run: 'r' control { " + fields + " }"),
        &response);
    if (!status.ok()) return FromGrpc(status);
    return response.ranks();
  }

  TemporaryFolder folder_;
  std::unique_ptr<Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
};

TEST_F(ProtocolTest, ResentEntriesAreStoredOnceAndANewTokenIsANewAttempt) {
  ASSERT_THAT(Upload(absl::StrCat(kNames, CallEntry(1), CallEntry(2))), IsOk());
  Restart();
  const auto again = Upload(absl::StrCat(kNames, CallEntry(2), CallEntry(3)));
  const auto other = Upload(absl::StrCat(kNames, CallEntry(1)), 'b');
  ASSERT_TRUE(again.ok() && other.ok());
  EXPECT_EQ(std::tuple(again->durable_position(), again->attempt(), other->attempt()),
            std::tuple(3, 0, 1));
  for (const uint32_t page_size : {0, 1, 2, 4}) {
    EXPECT_EQ(Stored(page_size),
              (std::vector<std::pair<uint32_t, uint64_t>>{{0, 1}, {1, 1}, {0, 2}, {0, 3}}));
  }
}

TEST_F(ProtocolTest, AMalformedBatchIsRefusedWholeWithTheCause) {
  const auto tensor = [](std::string_view fields) {
    return CallEntry(2, absl::StrCat("tensors { dtype: DTYPE_FLOAT32 ", fields, " }"));
  };
  for (const auto& [entry, cause] : std::vector<std::pair<std::string, std::string>>{
           {tensor("shape: 3 strides: 2 content { size_bytes: 12 data: '123456789012' }"),
            "need 20"},
           {tensor("shape: 1 strides: 1 content { size_bytes: 4 data: '1' }"), "do not fit"},
           {tensor("shape: 3 strides: -1"), "negative"},
           {tensor("shape: 3"), "strides"},
           {CallEntry(2, "results { tensor: 0 }"), "out of range"},
           {CallEntry(2, "node { id: 9 }"), "name 9 is used but not defined"},
           {CallEntry(2, "frame: 4"), "frame 4 is used but not defined"},
           {CallEntry(1), "positions must rise"},
           {"entries { position: 2 call { sequence: 1 op { name { id: 1 } } } }",
            "two calls have the sequence 1"},
           {"entries { position: 2 chunk { digest: '0123456789abcdef' data: 'x' } }",
            "does not match its digest"}}) {
    EXPECT_THAT(Upload(absl::StrCat(kNames, CallEntry(1), entry)),
                StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr(cause)));
  }
  EXPECT_THAT(Stored(), testing::IsEmpty());
}

TEST_F(ProtocolTest, AClientOfAnotherVersionIsToldWhichSideToUpgrade) {
  for (const auto& [version, advice] :
       {std::pair(1, "client's host"), std::pair(2, "client's host"),
        std::pair(4, "upgrade probe on the server")}) {
    EXPECT_THAT(Upload("", 'a', version),
                StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr(advice)));
  }
}

TEST_F(ProtocolTest, RecordsAreStoredAndReadBackButNotListed) {
  const std::string frames = R"(dictionary {
      names { id: 1 text: "aten::neg" } names { id: 2 text: "train.py" }
      frames { id: 1 file { id: 2 } } frames { id: 2 caller: 1 } frames { id: 3 caller: 1 } })";
  ASSERT_THAT(Upload(absl::StrCat(frames, CallEntry(1, "kind: KIND_MODULE frame: 2"),
                                  CallEntry(2, "kind: KIND_OPERATOR step: 1 frame: 3"),
                                  CallEntry(3, "kind: KIND_FUNCTION step: 1 frame: 3"),
                                  "entries { position: 4 coverage { calls: 1 } }",
                                  "entries { position: 5 coverage { calls: 9 } }")),
              IsOk());
  EXPECT_EQ(Stored(), (std::vector<std::pair<uint32_t, uint64_t>>{{0, 2}}));
  const v1::Attempt attempt = Summary().attempts(0);
  EXPECT_EQ(std::tuple(attempt.records(), attempt.counts().pending(), attempt.coverage().calls()),
            std::tuple(2, 1, 9));

  const v1::ReadCallsResponse all = ReadCalls("").value();
  ASSERT_EQ(std::tuple(all.calls_size(), all.frames_size()), std::tuple(3, 3));
  EXPECT_EQ(all.calls(0).op().name().text(), "aten::neg");
  EXPECT_EQ(all.frames(0).file().text(), "train.py");
  const v1::ReadCallsResponse later = ReadCalls("steps: 1").value();
  ASSERT_EQ(std::tuple(later.calls_size(), later.frames_size()), std::tuple(2, 2));
  EXPECT_EQ(later.calls(0).sequence(), 2);
  EXPECT_THAT(ReadCalls("rank: 1"), StatusIs(absl::StatusCode::kNotFound, HasSubstr("rank 1")));
  EXPECT_THAT(Upload(CallEntry(6, "kind: KIND_MODULE node { id: 9 }")),
              StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr("name 9")));
}

TEST_F(ProtocolTest, ReadCallsGivesEachCallOnceHoweverManyPagesThatTakes) {
  constexpr int kCalls = 700;
  std::string batch =
      absl::StrCat("dictionary { names { id: 1 text: '", std::string(4000, 'x'), "' } }");
  for (int i = 1; i <= kCalls; ++i) batch += CallEntry(i, "kind: KIND_MODULE");
  ASSERT_THAT(Upload(batch), IsOk());
  const v1::ReadCallsResponse all = ReadCalls("").value();
  ASSERT_EQ(all.calls_size(), kCalls);
  for (int i = 0; i < kCalls; ++i) ASSERT_EQ(all.calls(i).sequence(), i + 1);
}

TEST_F(ProtocolTest, AnOrderReachesThoseConnectedWhenItIsGivenAndOutlivesARestart) {
  ASSERT_THAT(Upload("", 'a'), IsOk());
  {
    EXPECT_THAT(Order("mode: MODE_OFF"), StatusIs(absl::StatusCode::kFailedPrecondition));
    Client client(channel_, 'c');
    EXPECT_THAT(Order("ranks: 1"), StatusIs(absl::StatusCode::kFailedPrecondition));
    EXPECT_THAT(Order("budget: -1"), StatusIs(absl::StatusCode::kInvalidArgument));
    EXPECT_EQ(Order("mode: MODE_OFF").value_or(0), 1);
    EXPECT_EQ(client.Poll().control().mode(), v1::Control::MODE_OFF);
    EXPECT_FALSE(client.Poll().has_control());
  }
  Restart();
  EXPECT_FALSE(Client(channel_, 'a').welcome.has_control());
  Client again(channel_, 'c');
  EXPECT_EQ(again.welcome.control().serial(), 1);
  ASSERT_THAT(Order("full_steps: 2"), IsOk());
  EXPECT_EQ(again.Poll().control().serial(), 2);
}

TEST_F(ProtocolTest, AChunkIsStoredOnceAndDamageToItIsReported) {
  const std::string first(300, 'x'), second(200, 'y');
  const auto entry = [](int position, const std::string& bytes) {
    return absl::StrCat("entries { position: ", position, " chunk { digest: '",
                        absl::CEscape(View(DigestOf(bytes))), "' data: '", bytes, "' } }");
  };
  const std::string file = folder_.path() + "/chunks/1";
  {
    // One stream has put it and not yet synced it when another brings it too.
    const Client slow(channel_, 'a');
    slow.stream->Write(FromText<v1::UploadRequest>("batch { " + entry(1, first) + " }"));
    ASSERT_THAT(Upload(entry(1, first) + entry(2, first), 'b'), IsOk());
    EXPECT_EQ(ReadChunk(first).value(), first);
  }
  EXPECT_EQ(std::filesystem::file_size(file), first.size());

  // As a crash leaves it: with bytes at its end that nothing names.
  server_.reset();
  std::ofstream(file, std::ios::app) << "torn";
  Restart();
  EXPECT_THAT(ReadChunk(second), StatusIs(absl::StatusCode::kNotFound));
  ASSERT_THAT(Upload(entry(1, first) + entry(2, second), 'c'), IsOk());
  EXPECT_EQ(ReadChunk(second).value(), second);
  EXPECT_EQ(std::filesystem::file_size(file), first.size() + 4 + second.size());

  std::fstream(file, std::ios::in | std::ios::out) << "z";
  EXPECT_THAT(ReadChunk(first), StatusIs(absl::StatusCode::kDataLoss, HasSubstr("damaged")));
  EXPECT_THAT(ReadChunk(second), IsOk());
}

TEST_F(ProtocolTest, ASequenceFromAnEarlierBatchIsRefusedButALateOneIsNot) {
  const auto entry = [](int position, int sequence) {
    return absl::StrCat(kNames, "entries { position: ", position, " call { sequence: ", sequence,
                        " op { name { id: 1 } } } }");
  };
  ASSERT_THAT(Upload(entry(1, 5)), IsOk());
  EXPECT_THAT(Upload(entry(2, 3)), IsOk());
  for (const int sequence : {3, 5}) {
    EXPECT_THAT(Upload(entry(3, sequence)),
                StatusIs(absl::StatusCode::kInvalidArgument, HasSubstr("two calls")));
  }
}

TEST_F(ProtocolTest, AStoreOfANewerFormatIsRefused) {
  server_.reset();
  {
    const auto database = *Database::Open(folder_.path());
    Database::Batch batch(*database);
    batch.Put(keys::kFormat, absl::StrCat(kStoreFormat + 1));
    ASSERT_THAT(database->Write(batch), IsOk());
  }
  EXPECT_THAT(Start(),
              StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr("use a newer probe")));
}

}  // namespace
}  // namespace probe
