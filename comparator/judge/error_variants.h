// Causes that are found by replaying the call as a faulty kernel might have understood it.
#pragma once

#include "comparator/judge/evidence.h"

namespace probe {

MaybeDiagnosis FindIgnoredStrides(const Evidence& evidence);
// Operands or results rounded, or cut short, to a narrower type.
MaybeDiagnosis FindNarrowOperands(const Evidence& evidence);
MaybeDiagnosis FindWrongArgument(const Evidence& evidence);

}  // namespace probe
