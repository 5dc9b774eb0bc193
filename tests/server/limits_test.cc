// What a real server does with uploads that go beyond its limits.

#include "common/record/limits.h"

#include <deque>
#include <thread>

#include "absl/synchronization/notification.h"
#include "common/net/channel.h"
#include "common/record/content.h"
#include "grpcpp/grpcpp.h"
#include "probe/v1/ingest.grpc.pb.h"
#include "server/ingest/decoder.h"
#include "server/server.h"
#include "tests/support.h"

namespace probe {
namespace {

using Code = absl::StatusCode;

class Uploader {
 public:
  explicit Uploader(const std::shared_ptr<grpc::Channel>& channel)
      : stream_(v1::IngestService::NewStub(channel)->Upload(&context_)) {}

  // Returns whether the server answered.
  bool Ask(const v1::UploadRequest& request) { return Tell(request) && stream_->Read(&answer_); }
  bool Tell(const v1::UploadRequest& request) { return stream_->Write(request); }
  bool Greet(int rank = 0) {
    return Ask(FromText<v1::UploadRequest>(absl::StrCat(
        "hello { protocol_version: 3 run: 'r' token: '0123456789abcdef' rank: ", rank, " }")));
  }
  uint64_t durable() const { return answer_.durable_position(); }

  absl::Status AwaitEnd() {
    while (stream_->Read(&answer_)) continue;
    return FromGrpc(stream_->Finish());
  }
  absl::Status Close() {
    stream_->WritesDone();
    return AwaitEnd();
  }

 private:
  grpc::ClientContext context_;
  const std::unique_ptr<grpc::ClientReaderWriter<v1::UploadRequest, v1::UploadResponse>> stream_;
  v1::UploadResponse answer_;
};

v1::UploadRequest OneCall(int position = 1) {
  return FromText<v1::UploadRequest>(absl::StrCat(
      "batch { acknowledge: true dictionary { names { id: 1 text: 'aten::neg' } } entries { ",
      "position: ", position, " call { sequence: ", position, " op { name { id: 1 } } } } }"));
}

class LimitsTest : public testing::Test {
 protected:
  void Start(const UploadLimits& limits = {}) {
    server_ = *Server::Start(
        {.data = folder_.path(), .port = 0, .tls_path = "", .workers = 0, .uploads = limits});
    channel_ = *Endpoint{server_->address(), ""}.Open();
  }

  absl::Status Send(const v1::UploadRequest& request) {
    Uploader client(channel_);
    if (client.Greet(++rank_)) client.Tell(request);
    return client.Close();
  }

  TemporaryFolder folder_;
  std::unique_ptr<Server> server_;
  std::shared_ptr<grpc::Channel> channel_;
  int rank_ = 0;
};

TEST_F(LimitsTest, EachLimitIsTakenAndOneMoreIsRefusedWithTheFigures) {
  Start();
  const auto check = [&](int64_t limit, std::string_view words, auto fill) {
    for (const int64_t count : {limit, limit + 1}) {
      v1::UploadRequest request = OneCall();
      fill(count, *request.mutable_batch(),
           *request.mutable_batch()->mutable_entries(0)->mutable_call());
      EXPECT_THAT(Send(request),
                  count == limit ? IsOk() : StatusIs(Code::kInvalidArgument, HasSubstr(words)));
    }
  };
  check(64, "65 dimensions; the limit is 64", [](int count, auto&, v1::Call& call) {
    v1::Tensor& tensor = *call.add_tensors();
    tensor.mutable_unreadable()->set_id(1);
    for (int i = 0; i < count; ++i) tensor.add_shape(1);
  });
  check(16, "17 levels of lists", [](int count, auto&, v1::Call& call) {
    v1::Value* value = call.add_results();
    for (int i = 0; i < count; ++i) value = value->mutable_list()->add_items();
  });
  check(16 << 10, "16,385 bytes in a name", [](int count, v1::Batch& batch, auto&) {
    batch.mutable_dictionary()->mutable_names(0)->set_text(std::string(count, 'x'));
  });
  check(int64_t{256} << 30, "274,877,906,945 bytes", [](int64_t count, auto&, v1::Call& call) {
    v1::Tensor& tensor = *call.add_tensors() = FromText<v1::Tensor>("dtype: DTYPE_INT8 strides: 1");
    tensor.add_shape(count);
    SetContent(count, std::string(ReferenceBytes(count), 'd'), *tensor.mutable_content());
  });
  check(1 << 21, "2,097,153 values", [](int count, auto&, v1::Call& call) {
    for (int i = 0; i < count; ++i) call.add_results();
  });
}

TEST_F(LimitsTest, WhatCouldNeverBeStoredIsRefusedAndTheServerGoesOn) {
  Start();
  v1::UploadRequest names = OneCall();
  for (int i = 0; i < 1 << 20; ++i) names.mutable_batch()->mutable_dictionary()->add_frames();
  EXPECT_THAT(Send(names), StatusIs(Code::kInvalidArgument, HasSubstr("1,048,577 names")));

  v1::UploadRequest deep = OneCall();
  v1::Value* value = deep.mutable_batch()->mutable_entries(0)->mutable_call()->add_results();
  for (int i = 0; i < 200; ++i) value = value->mutable_list()->add_items();
  EXPECT_THAT(Send(deep), StatusIs(Code::kInvalidArgument, HasSubstr("nested too deep")));

  v1::UploadRequest large = OneCall();
  large.mutable_batch()->mutable_entries(0)->mutable_chunk()->set_data(
      std::string(kMaxMessageBytes, 'x'));
  EXPECT_THAT(Send(large), StatusIs(Code::kResourceExhausted, HasSubstr("67108864")));
  EXPECT_THAT(Send(OneCall()), IsOk());
}

TEST(DecoderTest, AMessageThatWouldSwellIsRefusedBeforeItHas) {
  // Messages that follow each other are merged: 30 million tensors, which would take 6 GB.
  v1::UploadRequest request = OneCall();
  v1::Call& call = *request.mutable_batch()->mutable_entries(0)->mutable_call();
  for (int i = 0; i < 30'000; ++i) call.add_tensors();
  const std::vector<grpc::Slice> slices(1000, grpc::Slice(request.SerializeAsString()));
  grpc::ByteBuffer bytes(slices.data(), slices.size());
  EXPECT_THAT(Decoder().Decode(bytes, [](Received) { return absl::OkStatus(); }),
              StatusIs(Code::kInvalidArgument, HasSubstr("over 512 MiB")));
}

TEST(DecoderTest, GivesTheSameMessageHoweverItsBytesAreCut) {
  v1::UploadRequest request = OneCall();
  std::mt19937 random = SeededRandom();
  for (const int size : {200'000, 100, 70'000, 600, 262'144}) {
    std::string data(size, 0);
    std::ranges::generate(data, [&] { return static_cast<char>(random()); });
    request.mutable_batch()->add_entries()->mutable_chunk()->set_data(data);
    request.mutable_batch()->add_entries()->mutable_chunk()->set_digest(data);
  }
  const std::string whole = request.SerializeAsString();
  for (const size_t cut : {size_t{5'000}, size_t{65'537}, size_t{300'001}, whole.size()}) {
    std::vector<grpc::Slice> slices;
    for (size_t at = 0; at < whole.size(); at += cut) slices.emplace_back(whole.substr(at, cut));
    grpc::ByteBuffer bytes(slices.data(), slices.size());
    const auto compare = [&](const Received& received) {
      return received.request->SerializeAsString() == whole ? absl::OkStatus()
                                                            : absl::DataLossError("it differs");
    };
    EXPECT_THAT(Decoder().Decode(bytes, compare), IsOk()) << cut;
  }
}

TEST_F(LimitsTest, OneStreamTooManyIsToldToRetryAndIsTakenOnceThereIsRoom) {
  Start({.streams = 2});
  Uploader first(channel_), second(channel_);
  ASSERT_TRUE(first.Greet(100) && second.Greet(101));
  EXPECT_THAT(Send(OneCall()), StatusIs(Code::kResourceExhausted, HasSubstr("--max-uploads, 2")));
  EXPECT_THAT(first.Close(), IsOk());
  EXPECT_THAT(Send(OneCall()), IsOk());
  EXPECT_THAT(second.Close(), IsOk());
}

TEST_F(LimitsTest, BytesBeyondThoseInFlightAreToldToRetry) {
  Start({.mib = 8});
  const auto with_chunks = [](int count) {
    v1::UploadRequest request;
    SplitContent(std::string(count * kChunkBytes, 'x'), [&](v1::Chunk chunk) {
      v1::Entry& entry = *request.mutable_batch()->add_entries();
      entry.set_position(request.batch().entries_size());
      *entry.mutable_chunk() = std::move(chunk);
    });
    return request;
  };
  EXPECT_THAT(Send(with_chunks(33)), StatusIs(Code::kResourceExhausted, HasSubstr("--upload-mib")));
  // Each gives back what it held.
  for (int i = 0; i < 3; ++i) EXPECT_THAT(Send(with_chunks(20)), IsOk());
}

TEST_F(LimitsTest, StreamsThatStallAreEndedAndOneThatSpeaksIsNot) {
  Start({.stall_seconds = 2});
  Uploader mute(channel_), silent(channel_);
  ASSERT_TRUE(silent.Greet(1));
  const auto heartbeat = FromText<v1::UploadRequest>("batch { acknowledge: true }");
  absl::Notification ended;
  const std::jthread lively([&] {
    Uploader client(channel_);
    EXPECT_TRUE(client.Greet(3));
    while (!ended.WaitForNotificationWithTimeout(absl::Milliseconds(50))) client.Ask(heartbeat);
    EXPECT_THAT(client.Close(), IsOk());
  });
  EXPECT_THAT(mute.AwaitEnd(), StatusIs(Code::kDeadlineExceeded, "no hello came in 2 s"));
  EXPECT_THAT(silent.AwaitEnd(), StatusIs(Code::kDeadlineExceeded, "no message came in 2 s"));
  ended.Notify();
}

TEST_F(LimitsTest, AStreamThatReadsNoAcknowledgementIsEnded) {
  Start({.stall_seconds = 1});
  grpc::ChannelArguments narrow;
  narrow.SetInt(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  narrow.SetInt(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, 100);
  narrow.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  Uploader deaf(
      grpc::CreateCustomChannel(server_->address(), grpc::InsecureChannelCredentials(), narrow));
  ASSERT_TRUE(deaf.Greet());
  for (const v1::UploadRequest request = OneCall(); deaf.Tell(request);) continue;
  EXPECT_THAT(deaf.AwaitEnd(), StatusIs(Code::kCancelled));
}

TEST_F(LimitsTest, ManyMoreStreamsThanThreadsAreEachAnsweredWhileAllStayOpen) {
  Start();
  std::deque<Uploader> ranks;
  for (int rank = 0; rank < 256; ++rank) ASSERT_TRUE(ranks.emplace_back(channel_).Greet(rank));
  for (Uploader& rank : ranks) {
    v1::UploadRequest unasked = OneCall(1);
    unasked.mutable_batch()->set_acknowledge(false);
    ASSERT_TRUE(rank.Tell(unasked) && rank.Tell(OneCall(2)));
  }
  for (Uploader& rank : ranks) {
    EXPECT_THAT(rank.Close(), IsOk());
    EXPECT_EQ(rank.durable(), 2);
  }
}

}  // namespace
}  // namespace probe
