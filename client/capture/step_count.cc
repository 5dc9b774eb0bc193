#include "client/capture/step_count.h"

#include <atomic>

#include "client/capture/session.h"

namespace probe::capture {
namespace {

// See Session::turn.
std::atomic<uint64_t> opened_turn = 0, counted_turn = 0, optimized_turn = 0;
std::atomic<uint64_t> chosen_steps_run = 0;
std::atomic<bool> has_optimizer = false;

}  // namespace

void OpenStep(bool certain) {
  opened_turn = Session::Get().turn();
  if (certain) ConfirmStep();
}

void ConfirmStep() {
  if (!StepIsInDoubt()) return;
  const Session& session = Session::Get();
  if (counted_turn.exchange(session.turn()) == session.turn()) return;
  chosen_steps_run += probe_client_selects_step(session.client(), session.step());
  probe_note_step(session.client(), session.step());
}

void NoteOptimizerStep() {
  if (Session::Get().local()) return;
  has_optimizer = true;
  optimized_turn = Session::Get().turn();
  ConfirmStep();
}

bool OptimizerHasStepped() { return optimized_turn == Session::Get().turn(); }

void NoteCallInStep() {
  if (!has_optimizer) ConfirmStep();
}

bool FirstStepsAreOver() {
  const Session& session = Session::Get();
  const uint64_t limit = session.settings().first_steps;
  return limit > 0 && chosen_steps_run >= limit + (counted_turn == session.turn() ? 1 : 0);
}

void RestartFirstSteps() {
  ConfirmStep();
  chosen_steps_run = 0;
}

bool StepIsInDoubt() {
  const uint64_t turn = Session::Get().turn();
  return counted_turn != turn && opened_turn == turn;
}

}  // namespace probe::capture
