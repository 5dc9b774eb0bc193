// Task overflow_check: every call's tensors wait in the flight recorder, and only the calls that
// touch a NaN or an infinity are submitted. docs/diagnosis.md explains the rule. Thread-safe.
#pragma once

#include "client/capture/record.h"
#include "client/transport/probe_transport.h"

namespace probe::capture {

// Submits a finished call, with its tensors, if it is a hit and the limit allows it.
void SubmitIfOverflowing(const Record::Heading& heading, probe_call& call);

// Whether `overflow_nums` hits have been submitted.
bool OverflowLimitReached();

}  // namespace probe::capture
