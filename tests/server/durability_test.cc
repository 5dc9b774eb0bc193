// Power cuts at random moments, during uploads, verdicts, flushes, retention and deletion.

#include <future>
#include <thread>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/admin/store_check.h"
#include "tests/server/open_store.h"
#include "tests/server/power_cut.h"
#include "tests/support.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStore = "new/store";
constexpr int kRanks = 3;
constexpr uint64_t kCallsOfARank = 30;

// Every fourth call fails. Ranks share tensors, as replicas do; the run "plain" has none.
std::string OperatorOf(uint64_t sequence) { return sequence % 4 == 0 ? "fail" : "pass"; }
std::string TensorOf(const std::string& run, uint32_t rank, uint64_t sequence) {
  if (run == "plain" || sequence % 3 == 0) return "";
  return NoiseOf(sequence * 100 + (sequence % 5 == 0 ? 99 : rank), 200 + sequence * 997 % 9000);
}

// What the store had promised at some moment.
struct Promises {
  std::map<std::pair<std::string, uint32_t>, uint64_t> acknowledged;  // By run and rank.
  std::set<std::string> doomed;
  std::set<std::string> deleted;
};

// Starts on what a cut has left, as a server would.
absl::Status Verify(const fs::path& folder, const Promises& promises) {
  ABSL_ASSIGN_OR_RETURN(auto database, Database::Open(folder / kStore));
  OpenStore store(std::move(database), {});
  ABSL_RETURN_IF_ERROR(store.housekeeper.Tidy(absl::Now()));
  for (const auto& [stream, acknowledged] : promises.acknowledged) {
    const auto& [name, rank] = stream;
    const absl::StatusOr<stored::Run> run = store.reader.FindRun(name);
    if (run.ok() && promises.deleted.contains(name)) return absl::DataLossError(name + " is back");
    if (!run.ok() && promises.doomed.contains(name)) continue;
    ABSL_RETURN_IF_ERROR(run.status());
    const AttemptKey key{run->id(), rank, 0};
    ABSL_ASSIGN_OR_RETURN(const stored::Attempt attempt, store.reader.Attempt(key));
    // The next hello would acknowledge all up to the attempt's last.
    for (uint64_t sequence = 1; sequence <= std::max(acknowledged, attempt.last_sequence());
         ++sequence) {
      const absl::StatusOr<std::string> tensor = store.Tensor({key, sequence});
      if (tensor.status().message() == kTensorsRemoved &&
          store.reader.Verdict({key, sequence})->outcome() == v1::OUTCOME_PASS) {
        continue;
      }
      ABSL_RETURN_IF_ERROR(tensor.status());
      if (*tensor != TensorOf(name, rank, sequence)) return absl::DataLossError("a tensor differs");
    }
  }
  ABSL_ASSIGN_OR_RETURN(const auto report, CheckStore(*store.database, [] { return false; }));
  return report.damage().empty() ? absl::OkStatus() : absl::DataLossError(report.damage(0).first());
}

class Trial {
 public:
  using LeftOut = std::function<bool(const fs::path&)>;

  // One sync in `rarity` is cut off, as is every such acknowledgement.
  Trial(uint32_t seed, uint32_t rarity, LeftOut left_out = nullptr)
      : seed_(seed),
        rarity_(rarity),
        random_(seed),
        cuts_({fs::canonical(disk_.path()), std::move(left_out), [this] { MaybeCut(); }}) {
    const fs::path folder = fs::path(disk_.path()) / kStore;
    {
      OpenStore store(folder);
      Stream(store, "plain", 0, 8);
      Cut();
      Stream(store, "old", 0, 8);
      Cut();
    }
    OpenStore store(folder, {.keep_tensors = absl::Hours(1)});
    std::atomic<int> streaming = kRanks;
    std::vector<std::jthread> ranks;
    ranks.reserve(kRanks);
    for (int rank = 0; rank < kRanks; ++rank) {
      ranks.emplace_back([&, rank] {
        Stream(store, "busy", rank, kCallsOfARank);
        --streaming;
      });
    }
    while (streaming > 0) {
      store.Judge();
      EXPECT_THAT(store.database->Flush(), IsOk());
      std::this_thread::yield();
    }
    ranks.clear();
    store.Judge();
    EXPECT_THAT(store.housekeeper.Tidy(absl::Now() + absl::Hours(2)), IsOk());
    Cut();
    Promise([](Promises& now) { now.doomed.insert("old"); });
    EXPECT_THAT(store.housekeeper.Delete("old", false), IsOk());
    Promise([](Promises& now) { now.deleted.insert("old"); });
    Cut();
  }

  // The first promise that a cut has broken.
  absl::Status Outcome() const {
    for (size_t i = 0; i < made_.size(); ++i) {
      const absl::Status status = Verify(absl::StrCat(images_.path(), "/", i), made_[i]);
      if (!status.ok()) return absl::DataLossError(absl::StrCat("cut ", i, ": ", status.message()));
    }
    return absl::OkStatus();
  }

  size_t cuts() const { return made_.size(); }

 private:
  void Stream(OpenStore& store, const std::string& run, uint32_t rank, uint64_t calls) {
    std::mt19937 random(seed_ * kRanks + rank);
    TestRank client(store, run, rank);
    for (uint64_t sequence = 1; sequence <= calls; ++sequence) {
      ASSERT_THAT(client.Send(OperatorOf(sequence), TensorOf(run, rank, sequence)), IsOk());
      if (random() % 4 != 0 && sequence < calls) continue;
      const uint64_t durable = client.Acknowledge().value();
      EXPECT_EQ(durable, sequence);
      Promise([&](Promises& now) { now.acknowledged[{run, rank}] = durable; });
      cuts_.Between([&] { MaybeCut(); });
    }
    client.Finish();
  }

  void Promise(absl::FunctionRef<void(Promises&)> change) {
    cuts_.Between([&] { change(promises_); });
  }

  void MaybeCut() {
    if (random_() % rarity_ == 0) Cut(random_() % 3 == 0 ? nullptr : &random_);
  }

  void Cut(std::mt19937* luck = nullptr) {
    cuts_.Between([&] {
      // Until it has answered, a store that is being made has promised nothing.
      if (promises_.acknowledged.empty()) return;
      cuts_.Cut(absl::StrCat(images_.path(), "/", made_.size()), luck);
      made_.push_back(promises_);
    });
  }

  const uint32_t seed_;
  const uint32_t rarity_;
  TemporaryFolder disk_;
  TemporaryFolder images_;
  // These three are used only between syncs.
  std::mt19937 random_;
  Promises promises_;
  std::vector<Promises> made_;
  PowerCuts cuts_;
};

// PROBE_POWER_CUT_SEEDS=100 makes it a long run.
TEST(DurabilityTest, DroppingUnsyncedWritesLosesNothingThatWasAcknowledged) {
  uint32_t seeds = 2;
  if (const char* wanted = std::getenv("PROBE_POWER_CUT_SEEDS"))
    ASSERT_TRUE(absl::SimpleAtoi(wanted, &seeds));
  size_t cuts = 0;
  for (uint32_t seed = 1; seed <= seeds; ++seed) {
    const Trial trial(seed, /*rarity=*/4);
    EXPECT_THAT(trial.Outcome(), IsOk()) << "seed " << seed;
    cuts += trial.cuts();
  }
  EXPECT_GE(cuts, 20 * seeds);
  RecordProperty("cuts", static_cast<int>(cuts));
}

// A flush begins a new log. The disk may take that before the end of the old one.
TEST(DurabilityTest, AWriteNeverSurvivesWithoutTheOneBeforeIt) {
  const TemporaryFolder disk, images;
  std::mt19937 random = SeededRandom();
  std::unique_ptr<Database> database;
  const auto put = [&](std::string_view key) {
    Database::Batch batch(*database);
    batch.Put(key, "");
    EXPECT_THAT(database->Write(batch), IsOk());
  };
  std::future<void> second;
  bool armed = false;
  int made = 0;
  PowerCuts cuts({.root = fs::canonical(disk.path()), .before_sync = [&] {
                    if (!std::exchange(armed, false)) return;
                    second = std::async(std::launch::async, put, "second");
                    second.wait_for(
                        std::chrono::milliseconds(200));  // It is right for it to be held back.
                    for (; made < 64; ++made)
                      cuts.Cut(absl::StrCat(images.path(), "/", made), &random);
                  }});
  database = Database::Open(disk.path()).value();
  put("first");
  cuts.Between([&] { armed = true; });
  ASSERT_THAT(database->Flush(), IsOk());
  second.wait();
  database.reset();
  ASSERT_GT(made, 0);
  while (made-- > 0) {
    const auto left = Database::Inspect(absl::StrCat(images.path(), "/", made)).value();
    EXPECT_TRUE(left->Get("first").ok() || !left->Get("second").ok()) << "cut " << made;
  }
}

TEST(DurabilityTest, PowerCutsDoLoseCallsWithoutAnyOneKindOfSync) {
  const auto named = [](const std::string& name) {
    return [name](const fs::path& path) { return path.filename() == name; };
  };
  const std::map<std::string, Trial::LeftOut> syncs = {
      {"the log", [](const fs::path& path) { return path.extension() == ".log"; }},
      {"chunk files",
       [](const fs::path& path) { return path.parent_path().filename() == "chunks"; }},
      {"the chunks' folder", named("chunks")},
      {"the database's folder", named("db")},
      {"the store's folder", named("store")},
      {"the folder above it", named("new")}};
  for (const auto& [what, left_out] : syncs) {
    EXPECT_THAT(Trial(1, /*rarity=*/UINT32_MAX, left_out).Outcome(),
                StatusIs(absl::StatusCode::kDataLoss))
        << what;
  }
}

}  // namespace
}  // namespace probe
