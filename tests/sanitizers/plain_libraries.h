// Comes first in every file of a sanitized build. Abseil's and Protobuf's headers change their
// classes' layout under a sanitizer, and must not: their libraries were built without one.
#pragma once

#include "absl/base/config.h"

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_LEAK_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
