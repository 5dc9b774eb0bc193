#include <cmath>
#include <cstring>
#include <numeric>

#include <hwy/targets.h>

#include "absl/strings/escaping.h"
#include "common/record/content.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"
#include "common/record/statistics.h"
#include "tests/support.h"

namespace probe {
namespace {

double DecodeOne(v1::DType dtype, uint16_t bits) {
  double value = 0;
  Decode(dtype, &bits, 1, &value);
  return value;
}

TEST(DTypeTest, SmallFloatsDecodeToTheirDefinitions) {
  EXPECT_EQ(DecodeOne(v1::DTYPE_FLOAT16, 0x7bff), 65504);
  EXPECT_EQ(DecodeOne(v1::DTYPE_FLOAT16, 0x8001), -0x1p-24);
  EXPECT_EQ(DecodeOne(v1::DTYPE_FLOAT16, 0xfc00), -INFINITY);
  EXPECT_EQ(DecodeOne(v1::DTYPE_BFLOAT16, 0x3fc0), 1.5);
  EXPECT_EQ(DecodeOne(v1::DTYPE_FLOAT8_E4M3FN, 0x7e), 448);
  EXPECT_TRUE(std::isnan(DecodeOne(v1::DTYPE_FLOAT8_E4M3FN, 0x7f)));
  EXPECT_EQ(DecodeOne(v1::DTYPE_FLOAT8_E5M2, 0x7c), INFINITY);
  EXPECT_EQ(DecodeOne(v1::DTYPE_FLOAT8_E4M3FNUZ, 0x7f), 240);
  EXPECT_TRUE(std::isnan(DecodeOne(v1::DTYPE_FLOAT8_E5M2FNUZ, 0x80)));
  EXPECT_EQ(DecodeOne(v1::DTYPE_FLOAT8_E8M0FNU, 128), 2);
}

TEST(DTypeTest, RoundingAgreesWithTheProcessorsFloat) {
  std::mt19937 random = SeededRandom();
  for (int i = 0; i < 10'000; ++i) {
    const double x =
        std::ldexp(std::normal_distribution()(random), static_cast<int>(random() % 280) - 160);
    ASSERT_EQ(RoundTo(Info(v1::DTYPE_FLOAT32), x), static_cast<float>(x)) << x;
  }
  EXPECT_EQ(RoundTo(Info(v1::DTYPE_FLOAT16), 65520), INFINITY);
  EXPECT_EQ(RoundTo(Info(v1::DTYPE_BFLOAT16), 257), 256);
}

struct RandomLayout {
  explicit RandomLayout(std::mt19937& random) {
    for (int d = static_cast<int>(random() % 5); d > 0; --d) {
      shape.push_back(1 + static_cast<int64_t>(random() % (d <= 2 && random() % 8 == 0 ? 80 : 9)));
      strides.push_back(static_cast<int64_t>(random() % 40));
    }
    // Some dimensions follow on from the next, as in a slice of a dense tensor.
    for (size_t d = shape.size(); d-- > 1;) {
      if (random() % 3 == 0) strides[d - 1] = shape[d] * strides[d];
    }
  }
  Layout layout() const { return {shape, strides}; }
  int64_t OffsetOf(int64_t index) const {
    int64_t offset = 0;
    for (size_t d = shape.size(); d-- > 0; index /= shape[d])
      offset += index % shape[d] * strides[d];
    return offset;
  }
  std::vector<int64_t> shape, strides;
};

TEST(LayoutTest, GatherAndDensityAgreeWithPlainIndexing) {
  std::mt19937 random = SeededRandom();
  for (int trial = 0; trial < 2000; ++trial) {
    const RandomLayout tensor(random);
    const Layout layout = tensor.layout();
    const int64_t count = layout.ElementCount(), first = static_cast<int64_t>(random()) % count;
    std::vector<int32_t> memory(layout.Extent()), gathered(count - first), all;
    std::iota(memory.begin(), memory.end(), 0);
    all.reserve(count);
    for (int64_t i = 0; i < count; ++i) all.push_back(memory.at(tensor.OffsetOf(i)));
    Gather(memory.data(), 4, layout, first, count - first, gathered.data());
    ASSERT_EQ(gathered, std::vector(all.begin() + first, all.end()));
    ASSERT_EQ(layout.IsRowMajor(), all == memory);
    std::ranges::sort(all);
    ASSERT_EQ(layout.IsDense(), all == memory);
  }
}

TEST(LayoutTest, RefusesWhatCannotBeAddressed) {
  const std::vector<int64_t> huge = {int64_t{1} << 40, int64_t{1} << 40}, ones = {1, 1},
                             back = {1, -1};
  EXPECT_THAT((Layout{huge, ones}.Validate()), StatusIs(absl::StatusCode::kInvalidArgument));
  EXPECT_THAT((Layout{ones, back}.Validate()), StatusIs(absl::StatusCode::kInvalidArgument));
  EXPECT_THAT((Layout{ones, huge}.Validate()), IsOk());
}

TEST(StatisticsTest, EveryInstructionSetAgreesWithOneElementAtATime) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    std::mt19937 random = SeededRandom();
    for (int trial = 0; trial < 1260; ++trial) {
      const auto dtype = static_cast<v1::DType>(1 + trial % v1::DType_MAX);
      RandomLayout tensor(random);
      if (trial % 2 == 0)
        tensor.shape = {static_cast<int64_t>(random() % (trial % 8 == 0 ? 20000 : 700))},
        tensor.strides = {1};
      const int size = Info(dtype).size;
      // Any bits at all, or only those of finite numbers, of tiny ones, or of zero.
      const unsigned mask = std::array{0xff, 0xbf, 0xbf, 0x8f, 0}[random() % 5];
      std::vector<uint8_t> memory(tensor.layout().Extent() * size);
      for (uint8_t& byte : memory) byte = random() & mask;
      // And a few elements of any bits among them.
      for (int strays = static_cast<int>(random() % 3); strays > 0 && !memory.empty(); --strays) {
        const auto at = memory.begin() + random() % (memory.size() / size) * size;
        std::fill_n(at, size, std::array{0xff, 0x7f, 0x7c, 0x3f}[random() % 4]);
      }
      Statistics fast, plain;
      fast.Add(dtype, memory.data(), tensor.layout());
      double magnitude = 0;
      for (int64_t i = 0; i < tensor.layout().ElementCount(); ++i) {
        std::array<double, 2> x{};
        Decode(dtype, memory.data() + tensor.OffsetOf(i) * size, 1, x.data());
        const double value = Info(dtype).parts() == 2 ? std::hypot(x[0], x[1]) : x[0];
        plain.Add(value);
        magnitude += std::isfinite(value) ? std::abs(value) : 0;
      }
      SCOPED_TRACE(testing::Message() << hwy::TargetName(target) << " " << Info(dtype).name);
      ASSERT_EQ(std::tie(fast.min, fast.max, fast.nan_count, fast.positive_infinity_count,
                         fast.negative_infinity_count),
                std::tie(plain.min, plain.max, plain.nan_count, plain.positive_infinity_count,
                         plain.negative_infinity_count));
      if (!std::isfinite(plain.sum_of_squares)) continue;
      // A float32 partial sum rounds at most 19 times.
      const double error = size < 8 ? 19 * 0x1p-24 : 1e-12;
      ASSERT_NEAR(fast.sum, plain.sum, error * magnitude);
      ASSERT_NEAR(fast.sum_of_squares, plain.sum_of_squares, error * plain.sum_of_squares);
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(StatisticsTest, SumsNeitherDriftNorLeaveFloat32sRange) {
  constexpr int kCount = 3'000'001;
  for (const float value : {0.1F, 3e38F, 1e-30F, 1e-45F}) {
    std::vector<float> values(kCount, value);
    values[5] = NAN;
    values[kCount / 2] = -INFINITY;
    Statistics s;
    s.Add(v1::DTYPE_FLOAT32, values.data(), kCount);
    EXPECT_EQ(std::tuple(s.min, s.max, s.nan_count, s.negative_infinity_count),
              std::tuple(value, value, 1, 1));
    EXPECT_NEAR(s.sum / (kCount - 2) / value, 1, 1e-6) << value;
    EXPECT_NEAR(s.sum_of_squares / (kCount - 2) / value / value, 1, 1e-6) << value;
  }
}

TEST(ContentTest, DigestIsXxh3InCanonicalForm) {
  // Stores depend on this value, which is xxHash's published one for no input.
  EXPECT_EQ(View(DigestOf("")), "\x99\xaa\x06\xd3\x01\x47\x98\xd8\x60\x01\xc3\x24\x46\x8d\x49\x7f");
  // Long enough for the vector code. The value is the reference implementation's.
  std::string bytes(5000, 0);
  std::iota(bytes.begin(), bytes.end(), 0);
  EXPECT_EQ(absl::BytesToHexString(View(DigestOf(bytes))), "7a681524919c28221b74bda2c82a8c7a");
}

TEST(ContentTest, BytesSurviveSplittingAtEveryBoundary) {
  std::mt19937 random = SeededRandom();
  for (const int64_t size :
       {int64_t{0}, kInlineBytes, kInlineBytes + 1, kChunkBytes, 2 * kChunkBytes + 1}) {
    std::string bytes(size, 0), back(size, 0);
    for (char& byte : bytes) byte = static_cast<char>(random());
    std::vector<std::string> chunks;
    const v1::Content content =
        SplitContent(bytes, [&](const v1::Chunk& c) { chunks.emplace_back(c.data()); });
    const auto source = [&](auto, auto take) {
      absl::Status status;
      for (const std::string& chunk : chunks) status.Update(take(chunk));
      return status;
    };
    ASSERT_THAT(ValidateContent(content), IsOk());
    ASSERT_THAT(AssembleContent(content, source, back.data()), IsOk());
    EXPECT_EQ(back, bytes);
    if (chunks.empty()) continue;
    chunks.back() += "x";
    EXPECT_THAT(AssembleContent(content, source, back.data()),
                StatusIs(absl::StatusCode::kDataLoss));
  }
}

}  // namespace
}  // namespace probe
