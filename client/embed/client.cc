#include "client/embed/client.h"

#include <unistd.h>

#include <array>
#include <stdexcept>

#include <c10/util/StringUtil.h>
#include <torch/version.h>

#include "client/capture/controller.h"
#include "client/capture/record.h"
#include "client/capture/sampler.h"
#include "client/capture/scope.h"
#include "client/capture/session.h"
#include "client/capture/signals.h"
#include "client/capture/step_count.h"
#include "client/capture/termination.h"

namespace probe {
namespace {

using capture::Session;

// Host and device names have no others, and these need no escape in JSON.
std::string NameCharacters(std::string text) {
  std::erase_if(text, [](char c) { return c < ' ' || c > '~' || c == '"' || c == '\\'; });
  return text;
}

std::string EnvironmentOf(const Debugger::Options& options) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  return c10::str(R"({"host": ")", NameCharacters(host.data()), R"(", "device": ")",
                  NameCharacters(options.device), R"(", "torch_version": ")", TORCH_VERSION,
                  R"(", "world_size": )", std::to_string(options.world_size), R"(, "pid": )",
                  std::to_string(getpid()), "}");
}

// Why this config would capture nothing here, or null.
const char* NeedsPython(const probe_settings& settings) {
  if (*settings.tool_section != 0) return "this task needs Python";
  if (settings.level == PROBE_DEBUG) return "the level debug needs Python";
  if (settings.follows_dataloader != 0) return "enable_dataloader needs Python";
  if (settings.raises_on_fail != 0) return "on_fail needs Python";
  if (settings.level == PROBE_L2) return "the level L2 needs Python";
  if (settings.to_folder != 0) return "a dump folder needs Python; give a host or an nfs_path";
  if (settings.task == PROBE_STRUCTURE) return "the task structure needs Python";
  return nullptr;
}

// If the config chooses none of the job's ranks, rank 0 connects to say so, and captures nothing.
bool Connects(const probe_client* client, const Debugger::Options& options) {
  return probe_client_selects_rank(client, options.rank) != 0 ||
         (options.rank == 0 && probe_client_lowest_rank(client) >= options.world_size);
}

bool Drain(bool goodbye) {
  const capture::Unobserved unobserved;
  capture::Record::SubmitFinished(true);
  capture::Sampler::Get().Report(true);
  int state = PROBE_DRAINING;
  const uint64_t interrupts = probe_interrupts();
  while (state == PROBE_DRAINING && probe_interrupts() == interrupts) {
    state = probe_client_drain(Session::Get().client(), 0.2, goodbye);
  }
  return state == PROBE_DRAINED;
}

}  // namespace

Debugger::Debugger(const Options& options) {
  static bool made = false;
  if (made) throw std::invalid_argument("probe: a process can make only one Debugger");
  if (options.rank >= options.world_size) {
    throw std::invalid_argument("probe: the rank must be less than world_size");
  }
  std::array<char, 4096> error{};
  probe_client* client =
      probe_client_create(options.config_path.c_str(), "{}", error.data(), error.size());
  if (client == nullptr) throw std::invalid_argument(std::string("probe: ") + error.data());
  selected_ = Connects(client, options);
  const char* problem = NeedsPython(*probe_client_settings(client));
  if (problem == nullptr && selected_ &&
      probe_client_connect(client, options.run.c_str(), options.rank,
                           EnvironmentOf(options).c_str(), error.data(), error.size()) == 0) {
    problem = error.data();
  }
  if (problem != nullptr) {
    probe_client_destroy(client);
    throw std::invalid_argument(std::string("probe: ") + problem);
  }
  made = true;
  Session::Create(client);
  capture::SetRank(options.rank);
  if (selected_) capture::GuardClient(client);
}

Debugger::~Debugger() {
  Stop();
  if (selected_ && Drain(/*goodbye=*/true)) {
    const Session& session = Session::Get();
    probe_client_await_verdicts(session.client(), session.settings().verdict_wait_seconds);
  }
  capture::CloseClient(Session::Get().client());
}

void Debugger::Start() {
  capture::AwaitSigterm();
  if (!selected_) return;
  capture::OpenStep(/*certain=*/true);
  capture::StartCapture(std::nullopt);
}

void Debugger::Stop() {
  capture::AwaitSigterm();
  if (selected_) capture::StopCapture();
}

void Debugger::Step() {
  capture::AwaitSigterm();
  if (!selected_) return;
  capture::EndStep();
  capture::SetStep(Session::Get().step() + 1);
}

bool Debugger::Flush() { return !selected_ || Drain(/*goodbye=*/false); }

}  // namespace probe
