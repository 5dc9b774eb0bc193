// Causes that show in the wrong values themselves.
#pragma once

#include "comparator/judge/evidence.h"

namespace probe {

MaybeDiagnosis FindLostWrite(const Evidence& evidence);
MaybeDiagnosis FindNonFinite(const Evidence& evidence);
MaybeDiagnosis FindFlushToZero(const Evidence& evidence);
// A 16-bit sum that stopped growing, because each further term was rounded away.
MaybeDiagnosis FindStalledSum(const Evidence& evidence);
// A tail or a block that holds zeros, one constant or its old values.
MaybeDiagnosis FindUntouchedRegion(const Evidence& evidence);
MaybeDiagnosis FindIsolatedElements(const Evidence& evidence);
MaybeDiagnosis FindScaleOrOffset(const Evidence& evidence);
MaybeDiagnosis FindMisplacement(const Evidence& evidence);
// A tail or a block that holds unrelated values.
MaybeDiagnosis FindGarbageRegion(const Evidence& evidence);
// Errors all over, of the size that a narrower type would give.
MaybeDiagnosis FindNarrowArithmetic(const Evidence& evidence);

}  // namespace probe
