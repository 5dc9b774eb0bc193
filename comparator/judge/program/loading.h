// Reads the program of a region's part.
#pragma once

#include <memory>

#include "comparator/judge/recording.h"
#include "probe/v1/program.pb.h"

namespace probe {

inline constexpr uint64_t kMaxProgramBytes = uint64_t{128} << 20;
// Inputs and results of nodes together.
inline constexpr uint32_t kMaxProgramValues = 1 << 19;

// The program that the part's first argument holds. Each value that it uses has been defined, once,
// and the part has its inputs and its outputs. Throws CannotJudge if that is not so, or if it is
// past a limit. Thread-safe; the latest programs are remembered.
std::shared_ptr<const v1::Program> LoadProgram(const v1::Part& part, const Recording& recording);

}  // namespace probe
