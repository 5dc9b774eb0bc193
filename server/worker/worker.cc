#include "server/worker/worker.h"

#include <dlfcn.h>
#include <malloc.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <ATen/Parallel.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/ones.h>
#include <torch/version.h>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "common/base/files.h"
#include "common/net/channel.h"
#include "common/record/record.h"
#include "common/record/verdict.h"
#include "common/torch/reference_wire.h"
#include "comparator/judge/dtensor/shards.h"
#include "comparator/judge/judge.h"
#include "comparator/rules/remarks.h"
#include "server/log.h"
#include "server/replay/supervisor.h"
#include "server/worker/job_tensors.h"
#include "server/worker/references.h"

namespace probe {
namespace {

struct Flags {
  explicit Flags(const std::vector<std::string>& words) {
    for (std::string_view word : words) {
      bool known = true;
      if (absl::ConsumePrefix(&word, "--bench-device=")) {
        bench_device = word;
      } else if (absl::ConsumePrefix(&word, "--load-library=")) {
        libraries.emplace_back(word);
      } else if (absl::ConsumePrefix(&word, "--references=")) {
        known = absl::SimpleAtoi(word, &references);
        bench_device = "cpu";
      } else if (absl::ConsumePrefix(&word, "--threads=")) {
        known = absl::SimpleAtoi(word, &threads);
      } else {
        known = absl::ConsumePrefix(&word, "--serial=");
        serial = word;
      }
      if (!known) bench_device.clear();
    }
  }

  std::string bench_device;
  std::vector<std::string> libraries;
  int threads = 1;
  std::string serial;
  int references = 0;  // If a training process started it, the protocol that that speaks.
};

// Replaying a call's own warnings would only fill the log.
class Silence : public c10::WarningHandler {
  void process(const c10::Warning&) override {}
};

void SettleIn(const Flags& flags) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  setpriority(PRIO_PROCESS, 0, 10);  // Ingest, and any training on this host, come first.
  // When the host or the container runs out of memory, the system is to take a worker.
  AppendToFile("/proc/self/oom_score_adj", "1000").IgnoreError();
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  // Replay makes and drops large tensors all the time, and fresh pages cost more than the
  // arithmetic.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, INT32_MAX);
  at::set_num_threads(flags.threads);
}

absl::flat_hash_set<std::string> OperatorNames() {
  absl::flat_hash_set<std::string> names;
  for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
    names.insert(c10::toString(name));
  }
  return names;
}

// Throws if the device does not work.
void Touch(c10::Device device) { at::ones({1}, at::device(device)).cpu(); }

// Throws std::exception, saying what could not be had.
JudgeOptions MakeJudgeOptions(const Flags& flags, const PythonHost& python) {
  JudgeOptions options;
  std::string doing;
  try {
    auto built_in = flags.libraries.empty() ? absl::flat_hash_set<std::string>() : OperatorNames();
    for (const std::string& library : flags.libraries) {
      doing = "load " + library;
      if (library.ends_with(".py")) {
        python.run_file(library);
      } else if (dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL) == nullptr) {
        throw std::runtime_error(dlerror());
      }
    }
    if (!flags.libraries.empty()) {
      options.extensions.is_loaded = [built_in = std::move(built_in)](std::string_view name) {
        return !built_in.contains(name);
      };
    }
    options.extensions.find_reference = python.find_reference;
    doing = "use the bench device \"" + flags.bench_device + "\"";
    options.bench = c10::Device(flags.bench_device);
    Touch(options.bench);
  } catch (const std::exception& error) {
    throw std::runtime_error(absl::StrCat("cannot ", doing, ": ", FirstLine(error.what())));
  }
  // The bench is to show what the device does at its best.
  at::globalContext().setAllowTF32CuDNN(false);
  return options;
}

Judgement JudgeJob(const v1::Job& job, const ContentReader& read, const JudgeOptions& options) {
  // It was checked when it came, but a store may be restored from anywhere.
  absl::Status valid = job.shards().empty() ? ValidateCall(job.call()) : absl::OkStatus();
  for (const v1::Call& shard : job.shards()) valid.Update(ValidateCall(shard));
  if (!valid.ok()) return {Skipped(v1::SKIP_UNSUPPORTED, valid.message())};
  if (job.shards().empty()) return Judge(job.call(), read, options);
  return {JudgeShards(std::vector(job.shards().begin(), job.shards().end()), read, options)};
}

void Serve(const Flags& flags, JudgeOptions options) {
  const auto stub = v1::ReplayService::NewStub(OpenLocalChannel(kWorkerSocket));
  grpc::ClientContext context;
  context.AddMetadata(kWorkerSerialHeader, flags.serial);
  const auto stream = stub->Work(&context);
  for (v1::WorkResponse jobs; stream->Read(&jobs);) {
    for (const v1::Job& job : jobs.jobs()) {
      v1::WorkRequest answer;
      answer.set_ticket(job.ticket());
      const ChunkSink send_chunk = [&](v1::Chunk chunk) {
        v1::WorkRequest piece = answer;
        *piece.mutable_chunk() = std::move(chunk);
        stream->Write(piece);
      };
      options.policy = job.policy();
      options.cautious = job.second_try();
      options.error_data_prefix = job.error_data_prefix();
      options.explain = job.explain() ? send_chunk : nullptr;
      JobTensors tensors(*stub, job);
      const ContentReader read = [&](const v1::Content& content, char* out) {
        return tensors.Read(content, out);
      };
      if (job.second_try()) malloc_trim(0);  // What earlier calls freed is not this one's to bear.
      Judgement judgement = JudgeJob(job, read, options);
      if (!judgement.error_data.ok())
        LogEvent(Level::kWarning, "worker_problem",
                 absl::StrCat("error_data_path: ", judgement.error_data.message()));
      NoteReleases(job.torch_version(), TORCH_VERSION, judgement.verdict);
      *answer.mutable_verdict() = std::move(judgement.verdict);
      if (judgement.expectation) *answer.mutable_expectation() = *std::move(judgement.expectation);
      if (!stream->Write(answer)) return;
      // An accelerator may stay broken after one kernel's error; a new process mends that.
      if (!std::ranges::all_of(answer.verdict().outputs(), &v1::OutputCheck::has_bench))
        Touch(options.bench);
    }
  }
}

}  // namespace

int RunWorker(const std::vector<std::string>& words, const PythonHost& python) try {
  const Flags flags(words);
  if (flags.bench_device.empty())
    throw std::runtime_error("a replay worker is started by probe-server");
  Silence silence;
  const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
  if (flags.references == 0) {
    SettleIn(flags);
    Serve(flags, MakeJudgeOptions(flags, python));
  } else if (flags.references == kReferenceProtocol) {
    ServeReferences(STDIN_FILENO, MakeJudgeOptions(flags, python).extensions);
  } else {
    throw std::runtime_error("probe-worker is of another version than the job's probe package");
  }
  return 0;
} catch (const std::exception& error) {
  LogEvent(Level::kError, "cannot_start", error.what());
  return kWorkerCouldNotStart;
}

}  // namespace probe
