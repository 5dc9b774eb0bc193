#include "client/capture/controller.h"

#include <stdexcept>

#include <c10/util/ScopeExit.h>

#include "client/capture/collectives.h"
#include "client/capture/gradients.h"
#include "client/capture/host.h"
#include "client/capture/observer.h"
#include "client/capture/overflow_check.h"
#include "client/capture/record.h"
#include "client/capture/sampler.h"
#include "client/capture/session.h"
#include "client/capture/signals.h"
#include "client/capture/state_record.h"
#include "client/capture/step_count.h"

namespace probe::capture {
namespace {

struct State {
  uint32_t rank = 0;
  bool started = false;  // By the job.
  bool hooked = false;
  std::optional<TokenRange> tokens;
  uint64_t token = 0;
  uint64_t hooked_turn = 0;

  // These describe the step of `decided_turn`.
  uint64_t decided_turn = 0;
  bool captured = false;
  bool under_budget = false;
  bool steered = false;  // More than the config's `step` had a say.
} state;

Plan PlanFor(const probe_settings& settings, bool whole, bool sampled) {
  const probe_level level = settings.level;
  if (level == PROBE_DEBUG || *settings.tool_section != 0) return {};
  const bool values = settings.task != PROBE_STRUCTURE || whole || sampled;
  return {.apis = !sampled && level != PROBE_L0,
          .modules = !sampled && (level == PROBE_L0 || level == PROBE_MIX),
          .operators = level == PROBE_L2 || (values && settings.to_folder == 0),
          .values = values,
          .bytes = settings.task == PROBE_TENSORS || whole || sampled,
          .sampled = sampled,
          .overflows = settings.overflow_limit != 0 && !whole,
          .reruns = settings.reruns != 0 && !sampled};
}

void Decide() {
  Session& session = Session::Get();
  if (std::exchange(state.decided_turn, session.turn()) == session.turn()) return;
  const probe_settings& settings = session.settings();
  probe_orders orders;
  probe_client_orders(session.client(), &orders);
  Sampler& sampler = Sampler::Get();
  if (orders.send_recorder != 0) sampler.RaiseAlarm("it was asked for");

  const bool whole = orders.full_step != 0;
  const double budget = orders.budget > 0 ? orders.budget : settings.budget;
  const bool sampled =
      !whole && settings.overflow_limit == 0 && (budget > 0 || settings.recorder_bytes > 0);
  // The monitor connects the ranks that the config leaves out, too.
  const bool listed = probe_client_selects_step(session.client(), session.step()) != 0 &&
                      probe_client_selects_rank(session.client(), state.rank) != 0 &&
                      !FirstStepsAreOver();
  const bool wanted = !OverflowLimitReached() &&
                      (orders.mode == PROBE_AS_CONFIGURED ? listed : orders.mode == PROBE_ON);
  state.captured = whole || (wanted && (!sampled || sampler.BeginStep(budget, orders, state.rank)));
  state.under_budget = wanted && sampled && budget > 0;
  state.steered = whole || orders.mode != PROBE_AS_CONFIGURED || (sampled && listed);
  session.SetPlan(PlanFor(settings, whole, sampled));
}

// Submits what waits on calls that will now not be seen.
void FinishOpenRecords(bool stopping) {
  RunAside([stopping] {
    FinishModuleGradients();
    stopping ? GiveUpTransfers() : PollTransfers({});
    RecordState();
    Record::SubmitFinished(false);
  });
}

// A Ctrl-C ends the waits of the step that it falls in, and of no later one. A library that is
// written in C may have installed a signal handler since the last step.
void ResetSignals() {
  probe_resume_waiting();
  RenewSignalHandlers();
}

void Switch(bool on) {
  Session& session = Session::Get();
  on = on && session.settings().level != PROBE_DEBUG;
  if (on) state.hooked_turn = session.turn();
  if (std::exchange(state.hooked, on) != on) {
    if (on) {
      WatchHostCalls(true);
      AttachObserver();
    } else {
      ExchangeScope(CurrentScope());  // Backward may come in a later stretch of capture.
      session.SetCapturing(false);
      DetachObserver();
      WatchHostCalls(false);
      FinishOpenRecords(true);
    }
  }
  if (on && !state.tokens && !Session::Capturing()) session.SetCapturing(true);
}

}  // namespace

void SetRank(uint32_t rank) { state.rank = rank; }

bool StepIsCaptured() {
  Decide();
  return state.captured;
}

bool StepIsUnderBudget() {
  return state.under_budget && state.decided_turn == Session::Get().turn();
}

void StartCapture(const std::optional<TokenRange>& tokens) {
  ResetSignals();
  state.started = true;
  Sampler::Get().SetRunning(true);
  state.tokens = tokens;
  state.token = 0;
  if (tokens) Session::Get().SetCapturing(false);
  Switch(StepIsCaptured());
}

void StopCapture() {
  state.started = false;
  Sampler::Get().SetRunning(false);
  state.tokens.reset();
  Switch(false);
}

void EndStep() {
  ConfirmStep();
  if (state.hooked) FinishOpenRecords(false);
  Sampler::Get().Report(false);
}

void SetStep(uint64_t step) {
  Session::Get().SetStep(step);
  if (!state.started) return;
  ResetSignals();
  const bool following = state.hooked || state.steered;
  const bool captured = StepIsCaptured();
  // After the last hit of overflow_check, capture is off because its work is done.
  if (following || state.steered || OverflowLimitReached()) OpenStep(/*certain=*/false);
  Switch(captured && (following || state.steered));
}

void BeginCheck(const probe_receiver& receiver, bool reruns, const std::function<void()>& prepare) {
  if (state.started) {
    throw std::runtime_error(
        "operators cannot be checked in the process while PrecisionDebugger is started, since "
        "there is one capture; call its stop() first");
  }
  RunAside([] {
    const Unobserved unobserved;
    Record::SubmitFinished(true);
  });
  Session::UseLocal(true);
  auto undo = c10::make_scope_exit([] { Session::UseLocal(false); });
  prepare();
  undo.release();
  Session& session = Session::Get();
  probe_local_attach(session.client(), &receiver);
  session.SetStep(0);
  session.SetPlan({.operators = true, .values = true, .bytes = true, .reruns = reruns});
  Switch(true);
}

void EndCheck() {
  Switch(false);
  RunAside([] {
    const Unobserved unobserved;
    Record::SubmitFinished(true);
    probe_local_detach(Session::Get().client());
  });
  Session::UseLocal(false);
}

bool CaptureIsOn() { return state.hooked; }

// A forked child has another turn.
bool AwaitingToken() {
  return state.hooked && state.tokens && state.hooked_turn == Session::Get().turn();
}

void CountToken(const void* module) {
  if (!state.tokens || module != state.tokens->model) return;
  const uint64_t token = state.token++;
  const bool on = state.tokens->first <= token && token <= state.tokens->last;
  if (on == Session::Capturing()) return;
  if (!on) ExchangeScope(CurrentScope());
  Session::Get().SetCapturing(on);
  if (!on) FinishOpenRecords(true);
}

}  // namespace probe::capture
