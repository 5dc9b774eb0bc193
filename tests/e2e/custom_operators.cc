// Operators for the tests to load, into a job and into a server's workers.

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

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
  if (!InJob()) raise(SIGSTOP);  // No timer of the process's own would end this.
  return x.clone();
}

void* Reserve(size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  TORCH_CHECK(memory != MAP_FAILED, "no address space");
  return memory;
}

at::Tensor Hoard(const at::Tensor& x) {
  constexpr size_t kBytes = 256 << 20;
  if (InJob()) return x.clone();
  std::memset(Reserve(kBytes), 1, kBytes);
  while (true) pause();
}

// As CUDA does: much address space, and little of it used.
at::Tensor Spread(const at::Tensor& x) {
  static void* const memory = Reserve(size_t{1} << 40);
  std::memset(memory, 1, 1 << 20);
  usleep(InJob() ? 0 : 100'000);  // Long enough to be looked at.
  return x.clone();
}

// In a worker, makes a file named for its process in $PROBE_TEST_GATE, and waits for one called
// "open" there.
at::Tensor Gated(const at::Tensor& x) {
  const char* gate = std::getenv("PROBE_TEST_GATE");
  if (InJob() || gate == nullptr) return x.clone();
  const std::string folder = std::string(gate) + "/";
  close(creat((folder + std::to_string(getpid())).c_str(), 0600));
  while (access((folder + "open").c_str(), F_OK) != 0) usleep(10'000);
  return x.clone();
}

}  // namespace

TORCH_LIBRARY(probe_test, library) {
  library.def("triple(Tensor x) -> Tensor");
  library.def("crash(Tensor x) -> Tensor");
  library.def("hang(Tensor x) -> Tensor");
  library.def("hoard(Tensor x) -> Tensor");
  library.def("spread(Tensor x) -> Tensor");
  library.def("gated(Tensor x) -> Tensor");
}

TORCH_LIBRARY_IMPL(probe_test, CPU, library) {
  library.impl("triple", Triple);
  library.impl("crash", Crash);
  library.impl("hang", Hang);
  library.impl("hoard", Hoard);
  library.impl("spread", Spread);
  library.impl("gated", Gated);
}
