#include "client/capture/state_record.h"

#include <vector>

#include "client/capture/record.h"
#include "client/capture/session.h"
#include "client/capture/step_count.h"
#include "client/capture/tensor_names.h"

namespace probe::capture {

void RecordState() noexcept {
  Session& session = Session::Get();
  // A step in doubt has had no call, as the one after a job's last has not.
  if (!session.plan().traces() || session.local() || StepIsInDoubt()) return;
  const std::optional<Depth> depth = DepthOf({}, Direction::kForward);
  if (!depth) return;
  std::vector<at::Tensor> tensors;
  try {
    const Unobserved unobserved;
    if (!OptimizerHasStepped()) tensors = PresentGradients();
    std::ranges::move(UnseenBuffers(), std::back_inserter(tensors));
  } catch (const std::exception& error) {
    probe_gap_of_kind(session.client(), PROBE_GAP_CAPTURE_ERROR,
                      static_cast<int32_t>(Record::Kind::kState), session.step(), error.what());
  }
  if (tensors.empty()) return;
  Record::Pointer record = Record::Begin(
      {.kind = Record::Kind::kState, .op = {session.Intern("state"), 0}, .depth = depth}, {});
  if (record == nullptr) return;
  record->Arguments([&] {
    for (const at::Tensor& tensor : tensors) record->ValueOf(tensor, {});
  });
  Record::Finish(std::move(record));
}

}  // namespace probe::capture
