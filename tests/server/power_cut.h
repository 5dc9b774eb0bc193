// What a folder would hold if the power failed now. It stands in for the C library's fsync and
// fdatasync, and so sees those of RocksDB as it does probe's own.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <random>
#include <string>

namespace probe {

// A sync of a file keeps its bytes, and not its name; a sync of a folder keeps its entries, and not
// their bytes. While one of these lives, no sync of the process reaches the disk. Thread-safe.
class PowerCuts {
 public:
  struct Options {
    std::filesystem::path root;  // Empty at first.
    // Whether the sync of a path does nothing, as if it had been left out.
    std::function<bool(const std::filesystem::path&)> left_out;
    // Called before each sync under `root`, which waits meanwhile.
    std::function<void()> before_sync;
  };
  explicit PowerCuts(Options options);
  ~PowerCuts();

  // Writes into `out` only what has been synced. With `luck`, each file and folder may also keep
  // some or all of what has not.
  void Cut(const std::filesystem::path& out, std::mt19937* luck);

  // Runs `work` between syncs, as `before_sync` is run.
  void Between(const std::function<void()>& work) {
    const std::scoped_lock lock(mu_);
    work();
  }

  void Sync(int file);

 private:
  using Entries = std::map<std::string, ino_t>;
  struct Node {
    int file = -1;  // Held open, so that its number is not used again.
    bool folder = false;
    std::string bytes;
    Entries entries;
  };

  Node* Find(const std::filesystem::path& path, ino_t& number);
  Entries List(const Node& folder);
  void Write(const Node& node, const std::filesystem::path& out, std::mt19937* luck);

  const Options options_;
  std::recursive_mutex mu_;
  std::map<ino_t, Node> nodes_;
  ino_t root_ = 0;
};

}  // namespace probe
