#include "tests/server/power_cut.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <fstream>

#include "common/base/files.h"

namespace probe {
namespace {

namespace fs = std::filesystem;

std::atomic<PowerCuts*> watcher = nullptr;

fs::path PathOf(int file) { return "/proc/self/fd/" + std::to_string(file); }

int SyncOrRecord(int call, int file) {
  PowerCuts* const cuts = watcher;
  if (cuts == nullptr) return static_cast<int>(syscall(call, file));
  cuts->Sync(file);
  return 0;
}

}  // namespace

PowerCuts::PowerCuts(Options options) : options_(std::move(options)) {
  Find(options_.root, root_);
  watcher = this;
}

PowerCuts::~PowerCuts() {
  watcher = nullptr;
  const std::scoped_lock lock(mu_);
  for (const auto& [number, node] : nodes_) close(node.file);
}

PowerCuts::Node* PowerCuts::Find(const fs::path& path, ino_t& number) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  struct stat info{};
  if (file < 0 || fstat(file, &info) != 0) return nullptr;  // It has just been removed.
  number = info.st_ino;
  const auto [node, added] = nodes_.try_emplace(number, Node{file, S_ISDIR(info.st_mode)});
  if (!added) close(file);
  return &node->second;
}

PowerCuts::Entries PowerCuts::List(const Node& folder) {
  Entries entries;
  for (const fs::directory_entry& entry : fs::directory_iterator(PathOf(folder.file))) {
    const std::string name = entry.path().filename();
    if (name == "reserve" || name.starts_with("LOG")) continue;  // Large, and nothing reads them.
    if (ino_t number = 0; Find(entry.path(), number) != nullptr) entries[name] = number;
  }
  return entries;
}

void PowerCuts::Sync(int file) {
  const fs::path path = fs::read_symlink(PathOf(file));
  if (const std::scoped_lock lock(mu_); !path.string().starts_with(options_.root.string())) return;
  // Bytes that are written while a sync waits its turn are not sure to be covered by it.
  std::string bytes = ReadFile(PathOf(file)).value_or("");
  const std::scoped_lock lock(mu_);
  if (options_.before_sync) options_.before_sync();
  if (options_.left_out && options_.left_out(path)) return;
  ino_t number = 0;
  Node& node = *Find(PathOf(file), number);
  if (node.folder) node.entries = List(node);
  // A file shrinks only to nothing. Otherwise a later sync has overtaken this one.
  if (bytes.size() >= node.bytes.size() || bytes.empty()) node.bytes = std::move(bytes);
}

void PowerCuts::Write(const Node& node, const fs::path& out, std::mt19937* luck) {
  const bool lucky = luck != nullptr && (*luck)() % 2 == 0;
  if (node.folder) {
    fs::create_directories(out);
    for (const auto& [name, number] : lucky ? List(node) : node.entries) {
      Write(nodes_.at(number), out / name, luck);
    }
    return;
  }
  std::string bytes = lucky ? ReadFile(PathOf(node.file)).value() : node.bytes;
  if (lucky && bytes.size() > node.bytes.size() && (*luck)() % 2 == 0) {
    bytes.resize(node.bytes.size() + (*luck)() % (bytes.size() - node.bytes.size()));
  }
  std::ofstream(out, std::ios::binary) << bytes;
}

void PowerCuts::Cut(const fs::path& out, std::mt19937* luck) {
  const std::scoped_lock lock(mu_);
  Write(nodes_.at(root_), out, luck);
}

}  // namespace probe

// The program's own definitions win over the C library's, in shared libraries too.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int fsync(int file) {
  return probe::SyncOrRecord(SYS_fsync, file);
}
extern "C" [[gnu::visibility("default")]] int fdatasync(int file) {
  return probe::SyncOrRecord(SYS_fdatasync, file);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
