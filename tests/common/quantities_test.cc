// Sizes and ages, as flags give them.

#include "common/base/quantities.h"

#include "absl/strings/str_cat.h"
#include "tests/support.h"

namespace probe {
namespace {

using absl::StatusCode;

TEST(QuantitiesTest, SizesAndAgesAreReadAsPeopleTypeThem) {
  for (const auto& [text, bytes] : std::map<std::string, uint64_t>{{"4096", 4096},
                                                                   {"500GiB", 500ULL << 30},
                                                                   {"2T", 2ULL << 40},
                                                                   {" 1.5 tb ", 1'500'000'000'000},
                                                                   {"20Gi", 20ULL << 30},
                                                                   {"64m", 64 << 20},
                                                                   {"10kB", 10'000},
                                                                   {"0", 0}}) {
    EXPECT_EQ(ParseBytes(text).value_or(1), bytes) << text;
  }
  for (const char* text :
       {"", "GiB", "-1G", "1,5G", "1.5", "5 G 2", "1e3", "9999999P", "10%", "1.2.3G"}) {
    EXPECT_THAT(ParseBytes(text), StatusIs(StatusCode::kInvalidArgument, HasSubstr("500GiB")))
        << text;
  }
  for (const auto& [text, minutes] : std::map<std::string, int>{{"7d", 10080},
                                                                {"12H", 720},
                                                                {"1d 12h", 2160},
                                                                {"90 minutes", 90},
                                                                {"30m", 30},
                                                                {"0.5w", 5040},
                                                                {"60s", 1}}) {
    EXPECT_EQ(ParseAge(text).value_or(absl::ZeroDuration()), absl::Minutes(minutes)) << text;
  }
  for (const char* text : {"", "7", "0d", "-1d", "3M", "3months", "100ms", "1d12", "1d,"}) {
    EXPECT_THAT(ParseAge(text), StatusIs(StatusCode::kInvalidArgument)) << text;
  }
  EXPECT_EQ(absl::StrCat(BytesText(1023), ";", BytesText(1536), ";", BytesText((1 << 20) - 1), ";",
                         BytesText(500ULL << 30)),
            "1023 B;1.5 KiB;1.0 MiB;500 GiB");
}

}  // namespace
}  // namespace probe
