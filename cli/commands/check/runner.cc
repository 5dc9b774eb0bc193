#include "cli/commands/check/runner.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "common/base/digest.h"
#include "common/base/text.h"
#include "common/config/python_command.h"
#include "common/view/print.h"
#include "google/protobuf/util/json_util.h"

namespace probe {
namespace {

// Importing torch from a cold disk can take minutes, whatever a call is allowed.
constexpr int kStartSeconds = 600;

// The frames that the process sends.
constexpr char kChunk = 'b', kCall = 'c', kGap = 'g', kAnswer = 'a';
constexpr uint32_t kMostFrameBytes = 1 << 30;

}  // namespace

TaskOutcome TaskOutcome::Skipped(const std::string& why) {
  TaskOutcome outcome;
  outcome.forward.set_skipped(ValidUtf8(why));
  outcome.backward = outcome.forward;
  return outcome;
}

void Runner::Stop() {
  if (socket_ >= 0) close(std::exchange(socket_, -1));
  if (process_ != nullptr) process_->Kill();
  process_.reset();
}

absl::StatusOr<v1::Environment> Runner::Start() {
  if (process_ == nullptr) {
    std::array<int, 2> ends;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      return absl::ErrnoToStatus(errno, "cannot make a socket");
    }
    socket_ = ends[0];
    ChildProcess::Options child{PythonCommand(options_.python, "probe._check"),
                                options_.scratch / (options_.name + ".log"), ends[1]};
    child.command.insert(child.command.end(), options_.flags.begin(), options_.flags.end());
    absl::StatusOr<std::unique_ptr<ChildProcess>> process = ChildProcess::Start(child);
    close(ends[1]);
    ABSL_ASSIGN_OR_RETURN(process_, std::move(process));
    TaskOutcome nothing;
    const absl::StatusOr<Json> ready = Receive(kStartSeconds, nothing);
    if (!ready.ok()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "cannot run the dump's APIs: ", options_.python, " ", ready.status().message()));
    }
    environment_.Clear();
    ABSL_RETURN_IF_ERROR(google::protobuf::util::JsonStringToMessage(ready->dump(), &environment_));
    environment_.set_probe_version(PROBE_VERSION);
  }
  return environment_;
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

bool Runner::ReceiveBytes(char* out, size_t size, absl::Time deadline) const {
  while (size > 0) {
    pollfd waiting{socket_, POLLIN, 0};
    const timespec left = absl::ToTimespec(std::max(deadline - absl::Now(), absl::ZeroDuration()));
    const int ready = ppoll(&waiting, 1, &left, nullptr);
    if (ready < 0 && errno == EINTR) continue;
    const ssize_t count = ready > 0 ? recv(socket_, out, size, 0) : 0;
    if (count <= 0) return false;
    out += count;
    size -= count;
  }
  return true;
}

bool Runner::ReceiveFrame(char& kind, std::string& payload, absl::Time deadline) const {
  uint32_t size = 0;
  if (!ReceiveBytes(&kind, 1, deadline) ||
      !ReceiveBytes(reinterpret_cast<char*>(&size), sizeof(size), deadline) ||
      size > kMostFrameBytes) {
    return false;
  }
  payload.resize(size);
  return ReceiveBytes(payload.data(), size, deadline);
}

absl::StatusOr<Json> Runner::Receive(int seconds, TaskOutcome& outcome) {
  // A task that runs operators without end is never silent, so the time is the whole task's.
  absl::Time deadline = absl::Now() + absl::Seconds(seconds);
  char kind = 0;
  for (std::string payload; absl::Now() < deadline && ReceiveFrame(kind, payload, deadline);) {
    if (kind == kChunk && payload.size() > sizeof(Digest)) {
      v1::Chunk chunk;
      chunk.set_digest(payload.substr(0, sizeof(Digest)));
      chunk.set_data(std::string_view(payload).substr(sizeof(Digest)));
      // Waiting for the server to take it is not the task's time.
      const absl::Time began = absl::Now();
      pass_on_(std::move(chunk));
      deadline += absl::Now() - began;
    } else if (kind == kCall) {
      if (!outcome.calls.emplace_back().ParseFromString(payload)) break;
    } else if (kind == kGap && payload.size() == 1) {
      v1::Gap& gap = outcome.gaps.emplace_back();
      gap.set_reason(static_cast<v1::Gap::Reason>(payload[0]));
      gap.set_calls(1);
    } else if (Json reply; kind == kAnswer && ReadJson(payload, 0, reply).ok()) {
      return reply;
    } else {
      break;
    }
  }
  const bool late = absl::Now() >= deadline;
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
  TaskOutcome outcome;
  const absl::StatusOr<Json> reply = Receive(options_.call_seconds, outcome);
  if (!reply.ok()) {
    const std::string fate = absl::StrCat(": the process that ran it ", reply.status().message());
    problem(task.first().name + fate);
    return TaskOutcome::Skipped("worker_lost" + fate);
  }
  outcome.forward.set_skipped(TextOf(Member(*reply, "forward")));
  outcome.forward.set_generated(Member(*reply, "generated") == true);
  outcome.forward.set_compared(reply->value("compared", 0));
  outcome.forward.set_distributed(reply->value("distributed", 0));
  outcome.backward.set_skipped(TextOf(Member(*reply, "backward")));
  outcome.backward.set_generated(outcome.forward.generated());
  return outcome;
}

}  // namespace probe
