// What the C++ tests share.
#pragma once

#include <stdlib.h>

#include <filesystem>
#include <random>
#include <string>

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "absl/status/statusor.h"
#include "google/protobuf/text_format.h"

namespace probe {

using testing::HasSubstr;

// conda-forge's Abseil is built without its own status matchers.
inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& value) {
  return value.status();
}

inline auto StatusIs(absl::StatusCode code,
                     const testing::Matcher<std::string_view>& message = testing::_) {
  return testing::ResultOf(
      "status", [](const auto& value) { return StatusOf(value); },
      testing::AllOf(testing::Property(&absl::Status::code, code),
                     testing::Property(&absl::Status::message, message)));
}

inline auto IsOk() { return StatusIs(absl::StatusCode::kOk); }

template <typename Message>
Message FromText(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

class TemporaryFolder {
 public:
  TemporaryFolder() { EXPECT_NE(mkdtemp(path_.data()), nullptr); }
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::string& path() const { return path_; }

 private:
  std::string path_ = testing::TempDir() + "probe-XXXXXX";
};

// Property tests are seeded, so that a failure repeats.
inline std::mt19937 SeededRandom() {
  return std::mt19937(7);  // NOLINT(bugprone-random-generator-seed)
}

}  // namespace probe
