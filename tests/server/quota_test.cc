// The quota.

#include "tests/server/store_fixture.h"

namespace probe {
namespace {

using absl::StatusCode;

using QuotaTest = StoreTest;

TEST_F(QuotaTest, TheQuotaRefusesUploadsUntilARunIsDeletedAndKeepsWhatItLetIn) {
  Open({.disk = {.quota_bytes = 8 * kMiB}});
  Fill("old", {"pass", "pass", "pass", "pass"});
  TestRank rank(*store_, "new");
  std::vector<CallKey> taken;
  absl::StatusOr<CallKey> sent;
  while ((sent = rank.Send("pass", NoiseOf(++seed_, kMiB))).ok()) taken.push_back(*sent);
  const auto refused = StatusIs(StatusCode::kResourceExhausted, HasSubstr("quota is 8.0 MiB"));
  EXPECT_THAT(sent, refused);
  EXPECT_THAT(rank.Connect(*store_), refused);
  EXPECT_EQ(taken.size(), 4);
  for (const CallKey& call : taken) EXPECT_THAT(store_->Tensor(call), IsOk());
  store_->Judge();

  ASSERT_THAT(store_->housekeeper.Delete("old", false), IsOk());
  EXPECT_EQ(store_->writer->disk().Use().refusal, "");
  ASSERT_THAT(rank.Connect(*store_), IsOk());
  EXPECT_THAT(rank.Send("pass", NoiseOf(++seed_, kMiB)), IsOk());
}

TEST_F(QuotaTest, TheQuotaHoldsCallsWithNoTensorsToo) {
  Open({.disk = {.quota_bytes = kMiB}});
  TestRank rank(*store_, "r");
  const std::string op(2000, 'x');
  for (int calls = 0; rank.Send(op, "").ok(); ++calls) ASSERT_LT(calls, 2000);
  EXPECT_THAT(store_->writer->disk().Use().refusal, HasSubstr("quota"));
  Tidy();
  EXPECT_EQ(store_->database->LogBytes(), 0);
}

}  // namespace
}  // namespace probe
