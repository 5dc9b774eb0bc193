// Stream files, and the sinks that write them, against a real server with no workers.

#include <fstream>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "client/transport/flat_call.h"
#include "client/transport/sender.h"
#include "client/transport/shared_folder_sink.h"
#include "common/base/files.h"
#include "common/record/record.h"
#include "probe/v1/query.grpc.pb.h"
#include "server/ingest/folder_watch.h"
#include "server/server.h"
#include "tests/support.h"

namespace probe {
namespace {

namespace fs = std::filesystem;
constexpr int64_t kMiB = 1 << 20;

v1::Hello HelloOf(char token) {
  return FromText<v1::Hello>(absl::StrCat("protocol_version: ", kProtocolVersion,
                                          " run: 'r' token: '", std::string(16, token), "'"));
}

// How many messages can be read, and why no more.
std::pair<int, absl::Status> ReadAll(std::string_view bytes) {
  absl::StatusOr<StreamReader> reader = StreamReader::FromBytes(bytes);
  if (!reader.ok()) return {0, reader.status()};
  v1::UploadRequest message;
  for (int count = 0;; ++count) {
    const absl::StatusOr<bool> more = reader->Next(message);
    if (!more.value_or(false)) return {count, more.status()};
    EXPECT_EQ(message.batch().earlier_calls(), count + 1);
  }
}

TEST(StreamFileTest, NoCutAndNoChangedByteGoesUnseenOrCostsAnEarlierMessage) {
  const TemporaryFolder folder;
  const std::string path = folder.path() + "/file";
  auto writer = StreamWriter::Create(path);
  ASSERT_THAT(writer, IsOk());
  std::vector<uint64_t> ends;
  for (int i = 1; i <= 3; ++i) {
    v1::UploadRequest message;
    message.mutable_batch()->set_earlier_calls(i);
    ASSERT_THAT((*writer)->Append(message), IsOk());
    ends.push_back((*writer)->offset());
    EXPECT_EQ(ReadAll(*ReadFile(path)), std::pair(i, absl::OkStatus()));
  }
  const std::string whole = *ReadFile(path);
  for (size_t at = 0; at < whole.size(); ++at) {
    const int before = std::ranges::upper_bound(ends, at) - ends.begin();
    EXPECT_THAT(ReadAll(whole.substr(0, at)),
                testing::Pair(before, StatusIs(absl::StatusCode::kOutOfRange)))
        << at;
    std::string changed = whole;
    changed[at] ^= 0x40;
    EXPECT_THAT(ReadAll(changed), testing::Pair(before, testing::ResultOf(IsDamage, true))) << at;
  }
  EXPECT_THAT(StreamWriter::Create(path), StatusIs(absl::StatusCode::kAlreadyExists));
}

class DeliveryTest : public testing::Test {
 protected:
  // Calls differ in size, and each has a name of its own.
  void Push(SendQueue& queue, uint64_t sequence) {
    const std::string padding(sequence * 7919 % 20'000, 'x');
    const probe_call call{.sequence = sequence,
                          .kind = v1::Call::KIND_OPERATOR,
                          .op = {dictionary_.Intern(absl::StrCat("aten::op", sequence))},
                          .byte_count = static_cast<uint32_t>(padding.size()),
                          .bytes = padding.data()};
    SendQueue::Entry entry{.kind = SendQueue::Entry::Kind::kCall,
                           .bytes = queue.Allocate(FlatSize(call)),
                           .size = FlatSize(call)};
    ASSERT_NE(entry.bytes, nullptr);
    Flatten(call, entry.bytes.get());
    queue.Push(std::move(entry));
  }

  static void WaitFor(const std::function<bool()>& condition) {
    for (const absl::Time end = absl::Now() + absl::Minutes(2); !condition();) {
      ASSERT_LT(absl::Now(), end);
      absl::SleepFor(absl::Milliseconds(5));
    }
  }

  const TemporaryFolder folder_;
  const fs::path files_ = folder_.path() + "/files";
  Dictionary dictionary_;
};

TEST_F(DeliveryTest, EachCallIsStoredOnceFromMemoryOrSpoolAsTheServerComesAndGoes) {
  ServerConfig config{.data = folder_.path() + "/store", .port = 0, .tls_path = "", .workers = 0};
  std::unique_ptr<Server> server = *Server::Start(config);
  const Endpoint endpoint{server->address(), ""};
  config.port = std::stoi(endpoint.address.substr(endpoint.address.rfind(':') + 1));
  SendQueue queue(
      {.max_bytes = kMiB, .block_limit = absl::ZeroDuration(), .pressure_bytes = kMiB / 2});
  Sender sender({.endpoint = endpoint,
                 .hello = HelloOf('a'),
                 .spool_folder = files_,
                 .spool_bytes = 64 * kMiB,
                 .report = [](const std::string&) {},
                 .on_missing_chunks = [] { ADD_FAILURE(); },
                 .on_response = [](const v1::UploadResponse&) {}},
                queue, dictionary_);
  std::mt19937 random = SeededRandom();
  uint64_t calls = 0;
  for (int round = 0; round < 3; ++round) {
    server.reset();
    for (int i = 0; i < 300; ++i) Push(queue, ++calls);
    EXPECT_GT(queue.totals().spooled.calls, 100);
    server = *Server::Start(config);
    // Calls go on coming while the spool is sent.
    for (const uint64_t until = calls - random() % 300; queue.acknowledged() < until;) {
      Push(queue, ++calls);
      absl::SleepFor(absl::Milliseconds(1));
    }
  }
  queue.Goodbye();
  ASSERT_TRUE(queue.WaitUntilEmpty(absl::Minutes(2)));
  sender.Close();
  EXPECT_EQ(queue.totals().acknowledged.calls, calls);
  EXPECT_TRUE(fs::is_empty(files_));

  grpc::ClientContext context;
  v1::GetSummaryResponse summary;
  ASSERT_TRUE(v1::QueryService::NewStub(*endpoint.Open())
                  ->GetSummary(&context, FromText<v1::GetSummaryRequest>("run: 'r'"), &summary)
                  .ok());
  EXPECT_EQ(summary.counts().pending(), calls);
  EXPECT_EQ(summary.counts().lost(), 0);
  EXPECT_TRUE(summary.attempts(0).finished());
}

class SharedFolderTest : public DeliveryTest {
 protected:
  // Returns four parts, of ten calls each and then of the goodbye.
  std::vector<StreamPart> Write(char token) {
    SendQueue queue({});
    SharedFolderSink sink(
        {files_, 64 * kMiB, HelloOf(token)}, [](const auto& line) { ADD_FAILURE() << line; }, queue,
        dictionary_);
    for (int sequence = 1; sequence <= 30; ++sequence) {
      Push(queue, sequence);
      if (sequence % 10 == 0) EXPECT_TRUE(queue.WaitUntilEmpty(absl::Minutes(2)));
    }
    queue.Goodbye();
    EXPECT_TRUE(queue.WaitUntilEmpty(absl::Minutes(2)));
    sink.Close();
    return ListStreams(files_)->back().parts;
  }

  std::unique_ptr<FolderWatch> Watch(absl::Duration patience) {
    return *FolderWatch::Start({files_, patience},
                               {{*database_, reader_, *writer_, presence_}, [] {}});
  }

  stored::Attempt Stored(uint32_t attempt) const {
    return reader_.Attempt({1, 0, attempt}).value_or(stored::Attempt());
  }

  const std::unique_ptr<Database> database_ = *Database::Open(folder_.path() + "/store");
  const StoreReader reader_{*database_};
  const std::unique_ptr<StoreWriter> writer_ = *StoreWriter::Create(*database_, reader_);
  Presence presence_;
};

TEST_F(SharedFolderTest, APartThatIsLateOrHalfCopiedIsWaitedForAndHoldsUpNoOtherRank) {
  const std::vector<StreamPart> parts = Write('a');
  const std::string second = *ReadFile(parts[1].path), third = *ReadFile(parts[2].path);
  fs::remove(parts[1].path);
  fs::resize_file(parts[2].path, third.size() / 2);
  Write('b');
  const auto watch = Watch(absl::Hours(1));
  WaitFor([&] { return Stored(1).attempt().finished(); });
  EXPECT_EQ(Stored(0).position(), parts[1].position - 1);
  ASSERT_THAT(WriteFile(parts[1].path, second), IsOk());
  WaitFor([&] { return !fs::exists(parts[1].path); });
  std::ofstream(parts[2].path, std::ios::app) << third.substr(third.size() / 2);
  WaitFor([&] { return fs::is_empty(files_); });
  EXPECT_EQ(Stored(0).calls(), 30);
  EXPECT_THAT(Stored(0).attempt().gaps(), testing::IsEmpty());
}

TEST_F(SharedFolderTest, APartThatStaysTornIsAGapAndFilesOfOthersAreLeftAlone) {
  const std::vector<StreamPart> parts = Write('a');
  fs::resize_file(parts[1].path, 100);
  const fs::path newer = files_ / "newer.1.ready", open = files_ / "open.1.spool",
                 link = files_ / "link.1.ready";
  ASSERT_THAT(WriteFile(newer, "probe-stream 2\n"), IsOk());
  fs::copy_file(parts[0].path, open);
  fs::create_symlink(open, link);
  const auto watch = Watch(absl::ZeroDuration());
  WaitFor([&] { return !fs::exists(parts.back().path); });
  const stored::Attempt record = Stored(0);
  ASSERT_EQ(record.attempt().gaps_size(), 1);
  EXPECT_EQ(record.attempt().gaps(0).calls(), parts[2].position - parts[1].position);
  EXPECT_EQ(record.attempt().gaps(0).calls() + record.calls(), 30);
  EXPECT_THAT(
      std::vector<fs::path>(fs::directory_iterator(files_), {}),
      testing::UnorderedElementsAre(newer, open, link, parts[1].path.string() + ".damaged"));
}

TEST_F(SharedFolderTest, AFileCannotBringAVerdict) {
  ASSERT_THAT(MakeFolder(files_), IsOk());
  const auto writer = *StreamWriter::Create(files_ / "r.1.ready");
  v1::UploadRequest hello;
  *hello.mutable_hello() = HelloOf('a');
  ASSERT_THAT(writer->Append(hello), IsOk());
  ASSERT_THAT(writer->Append(FromText<v1::UploadRequest>(R"(batch {
    dictionary { names { id: 1 text: "aten::neg" } }
    entries { position: 1 call { sequence: 1 op { name { id: 1 } } } verdict { outcome: OUTCOME_PASS } } })")),
              IsOk());
  const auto watch = Watch(absl::Hours(1));
  WaitFor([&] { return fs::exists(files_ / "r.1.ready.damaged"); });
  EXPECT_EQ(Stored(0).position(), 0);
}

}  // namespace
}  // namespace probe
