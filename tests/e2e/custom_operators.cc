// Operators for the tests to load, into a job and into a server's workers.

#include <unistd.h>

#include <cstdlib>

#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace {

// A job sets this; a worker, which has it unset, meets the worst.
bool InJob() { return std::getenv("PROBE_TEST_JOB") != nullptr; }

at::Tensor Triple(const at::Tensor& x) { return x.mul(3); }

at::Tensor Crash(const at::Tensor& x) {
  if (!InJob()) std::abort();
  return x.clone();
}

at::Tensor Hang(const at::Tensor& x) {
  while (!InJob()) pause();
  return x.clone();
}

}  // namespace

TORCH_LIBRARY(probe_test, library) {
  library.def("triple(Tensor x) -> Tensor");
  library.def("crash(Tensor x) -> Tensor");
  library.def("hang(Tensor x) -> Tensor");
}

TORCH_LIBRARY_IMPL(probe_test, CPU, library) {
  library.impl("triple", Triple);
  library.impl("crash", Crash);
  library.impl("hang", Hang);
}
