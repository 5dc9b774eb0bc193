// Gives a training process the references of its calls, for handler `fix` to train with.
#pragma once

#include "comparator/judge/reference.h"

namespace probe {

// Answers the requests of common/torch/reference_wire.h until the other end goes away.
void ServeReferences(int socket, const Extensions& extensions);

}  // namespace probe
