#include "cli/commands/check/runner.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/files.h"
#include "common/base/text.h"
#include "common/config/python_command.h"
#include "common/view/print.h"

namespace probe {
namespace {

// Importing torch from a cold disk can take minutes, whatever a call is allowed.
constexpr int kStartSeconds = 600;

}  // namespace

void Runner::Stop() {
  if (socket_ >= 0) close(std::exchange(socket_, -1));
  if (process_ != nullptr) process_->Kill();
  process_.reset();
}

absl::StatusOr<v1::Environment> Runner::Start() {
  if (process_ == nullptr) {
    client_ = absl::StrCat(options_.name, "-", ++starts_);
    const Json section = {{"host", "127.0.0.1"},
                          {"port", relay_.port()},
                          {"tls_path", options_.tls_path},
                          {"tls_server_name", "127.0.0.1"}};
    const Json config = {
        {"task", "tensor"}, {"level", "L1"}, {"run", client_}, {"tensor", section}};
    const std::filesystem::path stem = options_.scratch / options_.name;
    ABSL_RETURN_IF_ERROR(WriteFile(stem.string() + ".json",
                                   config.dump(-1, ' ', false, Json::error_handler_t::replace)));
    std::array<int, 2> ends;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      return absl::ErrnoToStatus(errno, "cannot make a socket");
    }
    socket_ = ends[0];
    ChildProcess::Options child{PythonCommand(options_.python, "probe._check"),
                                stem.string() + ".log", ends[1]};
    child.command.push_back(stem.string() + ".json");
    child.command.insert(child.command.end(), options_.flags.begin(), options_.flags.end());
    absl::StatusOr<std::unique_ptr<ChildProcess>> process = ChildProcess::Start(child);
    close(ends[1]);
    ABSL_ASSIGN_OR_RETURN(process_, std::move(process));
    if (const absl::Status ready = Receive(kStartSeconds).status(); !ready.ok()) {
      return absl::FailedPreconditionError(
          absl::StrCat("cannot run the dump's APIs: ", options_.python, " ", ready.message()));
    }
  }
  return relay_.Take(client_).environment;
}

bool Runner::Send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(count);
  }
  return true;
}

bool Runner::SendRecord(const DumpFolder& folder, const DumpRecord* record,
                        ProblemSink problem) const {
  if (record == nullptr) return Send("null\n");
  v1::Call call = record->call;
  std::vector<std::string> memories;
  for (int i = 0; i < call.tensors_size(); ++i) {
    if (record->files[i].empty()) continue;
    v1::Tensor& tensor = *call.mutable_tensors(i);
    absl::StatusOr<std::string> memory = ReadDumpTensor(folder, record->files[i], tensor);
    if (memory.ok()) {
      tensor.mutable_content()->set_size_bytes(memory->size());
      memories.push_back(*std::move(memory));
    } else {
      problem(absl::StrCat(memory.status().message(), "; its statistics are used instead"));
    }
  }
  return Send(ToJson(call) + "\n") &&
         std::ranges::all_of(memories, [this](const std::string& bytes) { return Send(bytes); });
}

absl::StatusOr<Json> Runner::Receive(int seconds) {
  std::string line;
  bool late = false;
  while (!line.ends_with('\n')) {
    pollfd waiting{socket_, POLLIN, 0};
    const int ready = poll(&waiting, 1, seconds * 1000);
    if (ready < 0 && errno == EINTR) continue;
    late = ready == 0;
    std::array<char, 4096> buffer;
    const ssize_t count = ready > 0 ? recv(socket_, buffer.data(), buffer.size(), 0) : 0;
    if (count <= 0) break;
    line.append(buffer.data(), count);
  }
  if (Json reply; ReadJson(line, 0, reply).ok()) return reply;
  const std::string ending =
      process_->Kill(/*grace=*/late ? absl::ZeroDuration() : absl::Seconds(5));
  const std::string words = process_->LastWords();
  Stop();
  return absl::AbortedError(late ? "gave no answer in " + Counted(seconds, "second")
                                 : absl::StrCat(ending, words.empty() ? "" : ": ", words));
}

absl::StatusOr<TaskOutcome> Runner::Run(const DumpFolder& folder, const CheckTask& task,
                                        ProblemSink problem) {
  ABSL_RETURN_IF_ERROR(Start().status());
  // If the process has gone, Receive says how.
  if (SendRecord(folder, task.forward, problem)) SendRecord(folder, task.backward, problem);
  const absl::StatusOr<Json> reply = Receive(options_.call_seconds);
  TaskOutcome outcome;
  if (!reply.ok()) {
    outcome.forward_skipped =
        absl::StrCat("worker_lost: the process that ran it ", reply.status().message());
    outcome.backward_skipped = outcome.forward_skipped;
    problem(
        absl::StrCat(task.first().name, ": the process that ran it ", reply.status().message()));
    return outcome;
  }
  outcome.forward_skipped = TextOf(Member(*reply, "forward"));
  outcome.backward_skipped = TextOf(Member(*reply, "backward"));
  outcome.generated = Member(*reply, "generated") == true;
  outcome.compared = reply->value("compared", 0);
  outcome.distributed = reply->value("distributed", 0);
  outcome.captured = relay_.Take(client_);
  return outcome;
}

}  // namespace probe
