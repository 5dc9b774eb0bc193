// A real server with no workers, driven through gRPC.

#include "absl/strings/str_cat.h"
#include "common/channel.h"
#include "common/content.h"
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
                                            int version = 1) const {
    grpc::ClientContext context;
    const auto stream = v1::IngestService::NewStub(channel_)->Upload(&context);
    stream->Write(FromText<v1::UploadRequest>(absl::StrCat("hello { protocol_version: ", version,
                                                           " run: 'r' token: '",
                                                           std::string(16, token), "' }")));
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
  EXPECT_THAT(Upload("", 'a', 2),
              StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr("version 2")));
}

TEST_F(ProtocolTest, AStoreOfANewerFormatIsRefused) {
  server_.reset();
  {
    const auto database = *Database::Open(folder_.path());
    Database::Batch batch(*database);
    batch.Put(keys::kFormat, "2");
    ASSERT_THAT(database->Write(batch), IsOk());
  }
  EXPECT_THAT(Start(),
              StatusIs(absl::StatusCode::kFailedPrecondition, HasSubstr("use a newer probe")));
}

}  // namespace
}  // namespace probe
