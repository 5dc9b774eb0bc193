// Times the kernels against just reading the same bytes. Prints one JSON object for each kernel and
// round: {"name": ..., "bytes": ..., "seconds": ..., "read_seconds": ...}.

#include <cmath>
#include <cstring>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include <time.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "benchmarks/native/read.h"
#include "common/base/digest.h"
#include "common/record/dtype.h"
#include "common/record/statistics.h"
#include "comparator/rules/errors.h"
#include "comparator/rules/standard_metrics.h"

namespace probe {
namespace {

constexpr int64_t kMiB = 1 << 20;
constexpr int64_t kLarge = 64 * kMiB;

volatile double sink;  // Keeps results from being optimised away.

// The processor time of one run, as the least of a few tries of `repeats` runs.
double Seconds(int64_t repeats, const std::function<double()>& work) {
  const auto now = [] {
    timespec time{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
  };
  double least = INFINITY;
  for (int tries = 0; tries < 3; ++tries) {
    const double start = now();
    for (int64_t i = 0; i < repeats; ++i) sink = work();
    least = std::min(least, (now() - start) / static_cast<double>(repeats));
  }
  return least;
}

class Bench {
 public:
  explicit Bench(int rounds) : rounds_(rounds) {}

  // `work` reads the first `bytes` of the buffer.
  void Time(const std::string& name, int64_t bytes, const std::function<double()>& work) const {
    const int64_t repeats = std::clamp<int64_t>(kLarge / 4 / bytes, 1, 20'000);
    for (int round = 0; round < rounds_; ++round) {
      const double read = Seconds(repeats, [&] { return JustRead(data(), bytes); });
      absl::PrintF("{\"name\": \"%s\", \"bytes\": %d, \"seconds\": %g, \"read_seconds\": %g}\n",
                   name, bytes, Seconds(repeats, work), read);
    }
  }

  // With numbers of either sign around 1; `nan_every` elements apart there is a NaN, unless it is
  // 0.
  void Fill(v1::DType dtype, int64_t nan_every = 0) {
    const int size = Info(dtype).size;
    std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
    for (int64_t at = 0; at < kLarge; at += sizeof(uint64_t)) {
      const uint64_t bits = random();
      std::memcpy(data() + at, &bits, sizeof bits);
    }
    for (int64_t top = size - 1; top < kLarge; top += size) {
      data()[top] = static_cast<char>((data()[top] & 0x80) | 0x3f);
    }
    for (int64_t at = 0; nan_every > 0 && at < kLarge; at += nan_every * size) {
      std::memset(data() + at, 0xff, size);
    }
  }

  char* data() const { return lines_->front().bytes; }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  const int rounds_;
  const std::unique_ptr<std::vector<Line>> lines_ =
      std::make_unique<std::vector<Line>>(kLarge / 64);
};

void TimeStatistics(Bench& bench) {
  const auto time = [&](v1::DType dtype, int64_t bytes, std::string_view size) {
    bench.Time(absl::StrCat("statistics, ", Info(dtype).name, ", ", size), bytes, [&] {
      Statistics statistics;
      statistics.Add(dtype, bench.data(), bytes / Info(dtype).size);
      return statistics.sum;
    });
  };
  for (const v1::DType dtype : {v1::DTYPE_FLOAT32, v1::DTYPE_BFLOAT16}) {
    bench.Fill(dtype);
    time(dtype, kLarge, "64 MiB");
    time(dtype, kMiB, "1 MiB");
    time(dtype, 1000 * Info(dtype).size, "1,000 elements");
    time(dtype, 32 * Info(dtype).size, "32 elements");
    bench.Fill(dtype, /*nan_every=*/100);
    time(dtype, kLarge, "64 MiB, 1% NaN");
  }
  for (const v1::DType dtype : {v1::DTYPE_FLOAT64, v1::DTYPE_FLOAT16, v1::DTYPE_FLOAT8_E4M3FN}) {
    bench.Fill(dtype);
    time(dtype, kLarge, "64 MiB");
  }
}

void TimeStrided(Bench& bench) {
  constexpr int64_t kSide = 512;
  constexpr int64_t kBytes = kSide * kSide * sizeof(float);
  const std::vector<int64_t> shape = {kSide, kSide}, sliced = {3 * kSide, 1},
                             transposed = {1, kSide};
  bench.Time("statistics, float32, 1 MiB, a third of each row", kBytes, [&] {
    Statistics statistics;
    statistics.Add(v1::DTYPE_FLOAT32, bench.data(), Layout{shape, sliced});
    return statistics.sum;
  });
  std::vector<float> out(kSide * kSide);
  bench.Time("gather, float32, 1 MiB, transposed", kBytes, [&] {
    Gather(bench.data(), sizeof(float), {shape, transposed}, 0, std::ssize(out), out.data());
    return out[1];
  });
}

// The reference is in the same buffer, so that the same bytes are read on both sides.
void TimeErrors(Bench& bench) {
  constexpr int64_t kCount = kLarge / 16;
  auto* expected = reinterpret_cast<double*>(bench.data());
  auto* actual = reinterpret_cast<float*>(expected + kCount);
  for (int64_t i = 0; i < kCount; ++i) {
    actual[i] = static_cast<float>(expected[i] = std::sin(static_cast<double>(i)));
  }
  const Elements elements{v1::DTYPE_FLOAT32, actual, kCount};
  const auto errors = [&] { return Measure(elements, expected, {.relative = 1e-6}).score(); };
  const auto standards = [&] { return MeasureStandards(elements, expected).rmse(); };
  bench.Time("error scores, float32, 48 MiB", 12 * kCount, errors);
  bench.Time("msprobe's metrics, float32, 48 MiB", 12 * kCount, standards);
  for (int64_t i = 0; i < kCount; i += 100) actual[i] = static_cast<float>(expected[i] = NAN);
  bench.Time("error scores, float32, 48 MiB, 1% NaN", 12 * kCount, errors);
  bench.Time("msprobe's metrics, float32, 48 MiB, 1% NaN", 12 * kCount, standards);
}

}  // namespace
}  // namespace probe

int main(int argc, char** argv) {
  int rounds = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &rounds)) {
    absl::FPrintF(stderr, "usage: %s ROUNDS\n", argv[0]);
    return 2;
  }
  probe::Bench bench(rounds);
  probe::TimeStatistics(bench);
  bench.Fill(probe::v1::DTYPE_FLOAT32);
  for (const int64_t bytes : {probe::kLarge, probe::kMiB}) {
    bench.Time(absl::StrCat("digest, ", bytes / probe::kMiB, " MiB"), bytes,
               [&] { return probe::DigestOf(bench.data(), bytes)[0]; });
  }
  probe::TimeStrided(bench);
  probe::TimeErrors(bench);
}
