// Tells ThreadSanitizer that gRPC orders what goes through it: what a thread did before it started
// an operation comes before the reaction to it. gRPC does that with atomics that are not seen, so
// all of it counts as one lock here. A race between two threads that both call gRPC can hide there.

#include <dlfcn.h>

#include <sanitizer/tsan_interface.h>

#include "grpc/grpc.h"

extern "C" const char etext;
extern "C" const char __executable_start;

namespace {

char all_of_grpc;

bool InLibrary(const void* code) { return code < &__executable_start || code >= &etext; }

template <typename Function>
Function* Next(const char* symbol) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, symbol));
}

}  // namespace

// These take the place of the libraries' own functions, for the libraries too.
#pragma GCC visibility push(default)

void Lock(void* mutex) asm(PROBE_SYMBOL_lock);
void Lock(void* mutex) {
  static auto* const next = Next<void(void*)>(PROBE_SYMBOL_lock);
  next(mutex);
  if (InLibrary(__builtin_return_address(0))) __tsan_acquire(&all_of_grpc);
}

void Unlock(void* mutex) asm(PROBE_SYMBOL_unlock);
void Unlock(void* mutex) {
  static auto* const next = Next<void(void*)>(PROBE_SYMBOL_unlock);
  if (InLibrary(__builtin_return_address(0))) __tsan_release(&all_of_grpc);
  next(mutex);
}

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  static auto* const next = Next<decltype(grpc_call_start_batch)>("grpc_call_start_batch");
  __tsan_release(&all_of_grpc);
  return next(call, ops, nops, tag, reserved);
}

#pragma GCC visibility pop
