// Records the named tensors that a comparison needs and that no call of the step has shown.
#pragma once

namespace probe::capture {

// Makes a record of the kind v1::Call::KIND_STATE, if the step is captured whole for a server and
// there is anything to put in it. Call it as capture stops, or as a step ends.
void RecordState() noexcept;

}  // namespace probe::capture
