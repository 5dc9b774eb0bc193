// The verdict of a call that is judged in one piece.
#pragma once

#include <functional>
#include <optional>

#include "comparator/judge/judge.h"
#include "comparator/judge/memory_checks.h"

namespace probe {

// Runs `body`, and returns a skip if it throws.
std::optional<v1::Verdict> SkipOnError(const std::function<void()>& body);

// Fails the verdict if the call wrote to memory that is none of its `slots`.
void AddIllegalWrites(const Recording& recording, const std::vector<Slot>& slots,
                      const WrittenMemory& written, int first_item, v1::Verdict& verdict);

// `of_whole` is null unless `call` was cut from a larger one; see SlotsOf for `first_item`.
Judgement JudgePart(const v1::Call& call, int first_item, const WrittenMemory* of_whole,
                    const ContentReader& read, const JudgeOptions& options,
                    const v1::Policy::Rule& rule);

}  // namespace probe
