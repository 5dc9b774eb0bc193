// Takes uploads from a shared folder, for training hosts that have no route to the server.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "common/record/stream_file.h"
#include "common/record/stream_folder.h"
#include "server/ingest/upload.h"

namespace probe {

// On a thread of its own it takes each attempt's ready parts in order, one of each attempt in turn,
// and removes a part once it is durable. Whoever can write to the folder can upload.
class FolderWatch {
 public:
  struct Options {
    std::filesystem::path folder;
    // How long a part that follows a missing one, or is cut short, may wait for the rest to appear.
    absl::Duration patience = absl::Seconds(10);
    // If set, the streams of which it says no are left for another server.
    std::function<absl::StatusOr<bool>(const v1::Hello&)> is_own;
  };

  // Makes the folder if need be, and checks that files can be removed from it.
  static absl::StatusOr<std::unique_ptr<FolderWatch>> Start(Options options,
                                                            Destination destination);
  ~FolderWatch();

 private:
  struct Stream {
    std::unique_ptr<Upload> upload;
    uint64_t position = 0;
    bool finished = false;
    absl::Time used;
  };
  // A part that could not be taken at once.
  struct Trouble {
    absl::Time since = absl::Now();  // Of its present size.
    uintmax_t size = 0;
    std::string logged;
    bool passed_over = false;  // It is dealt with, and could not be removed.
    bool listed = true;
  };

  FolderWatch(Options options, Destination destination);
  void Run();
  // Each returns whether it dealt with a part.
  bool Look();
  bool Deal(const StreamPart& part);
  // `file` is left with the error if that lies in the file, and NotFound if it is another server's.
  // Unavailable while a part is missing.
  absl::Status Take(const StreamPart& part, absl::Status& file);
  absl::Status Feed(StreamReader& reader, Stream& stream, absl::Status& file);
  bool Overdue(const std::filesystem::path& path);
  void LogOnce(const std::filesystem::path& path, const std::string& line);

  const Options options_;
  const Destination destination_;
  std::map<std::string, Stream> streams_;  // By hello.
  std::map<std::filesystem::path, Trouble> troubles_;
  absl::Notification stopping_;
  std::thread thread_;
};

}  // namespace probe
