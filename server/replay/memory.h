// What Linux says about memory.
#pragma once

#include <sys/types.h>

#include <cstdint>

namespace probe {

// The bytes that a process has really filled, swapped ones included. Mapped files and address
// space that is only reserved, of which CUDA takes terabytes, do not count. 0 if it has gone.
int64_t FilledBytes(pid_t pid);

// The machine's memory, or this container's limit if that is less.
int64_t UsableBytes();

// How many processes the system has killed for want of memory since it started.
int64_t OutOfMemoryKills();

}  // namespace probe
