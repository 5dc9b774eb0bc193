// A FolderShard lets a query engine read one dump in place. A dump has records and tensors, so
// every analysis works on it. It has no verdicts and no readings, and a request for those is
// refused.
#pragma once

#include <filesystem>

#include "query/queries.h"

namespace probe {

// Every run's name means the dump, which is looked at anew for each request.
class FolderShard final : public Queries {
 public:
  // The arguments are as for OpenFolderSource.
  FolderShard(std::filesystem::path path, std::filesystem::path stack_file)
      : path_(std::move(path)), stack_file_(std::move(stack_file)) {}

  absl::Status Answer(const Caller& caller, const Message& request,
                      Reply<Message> reply) const override;
  absl::StatusOr<std::unique_ptr<RunSource>> OpenSource(const Caller& caller,
                                                        const std::string& run,
                                                        const v1::Filter& filter) const override;

 private:
  const std::filesystem::path path_;
  const std::filesystem::path stack_file_;
};

}  // namespace probe
