// Decides which steps the job has run, for the shortfall and the coverage. Thread-safe.
//
// When capture stays on across the end of the job's last step, the calls that follow it, such as
// those that save the model, get the next step's number. So a step that the job has not started
// itself is in doubt until it ends, or an optimizer steps in it. In a job that has stepped no
// optimizer, any call settles it.
#pragma once

namespace probe::capture {

// Says that capture is started in the present step. With `certain`, the job has asked for that in
// this very step.
void OpenStep(bool certain);

// Counts the present step as run, if it is in doubt.
void ConfirmStep();
void NoteOptimizerStep();
// For each operator.
void NoteCallInStep();

bool StepIsInDoubt();

// Whether the config's `first_steps` have been run, before the present step.
bool FirstStepsAreOver();
// The steps so far, the present one too, are not to count among those.
void RestartFirstSteps();

// Whether an optimizer has stepped in the present step.
bool OptimizerHasStepped();

}  // namespace probe::capture
