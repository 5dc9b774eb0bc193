// Trains a small model with libtorch, under probe: `trainer CONFIG [--fault]`.

#include <iostream>
#include <optional>
#include <string_view>

#include <ATen/record_function.h>
#include <probe/client.h>
#include <torch/library.h>
#include <torch/types.h>

namespace {

// What a faulty device might do: it leaves the last values at zero.
at::Tensor TanhWithoutItsTail(const at::Tensor& x) {
  at::Tensor y = at::empty_like(x);
  at::tanh_out(y, x);
  y.view(-1).slice(0, -3).zero_();
  return y;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: trainer CONFIG [--fault]");
  std::optional<torch::Library> fault;
  if (argc > 2 && std::string_view(argv[2]) == "--fault") {
    fault.emplace(torch::Library::IMPL, "aten", c10::DispatchKey::CPU, __FILE__, __LINE__);
    fault->impl("tanh", TanhWithoutItsTail);
  }

  at::manual_seed(0);
  const at::Tensor inputs = torch::randn({32, 8});
  const at::Tensor targets = inputs.sum(1, true);
  const at::Tensor hidden = (torch::randn({8, 16}) / 4).requires_grad_();
  const at::Tensor output = (torch::randn({16, 1}) / 4).requires_grad_();

  probe::Debugger debugger({.config_path = argv[1], .run = "cpp-trainer"});
  for (int step = 0; step < 3; ++step) {
    debugger.Start();
    const at::Tensor loss = at::mse_loss(inputs.mm(hidden).tanh().mm(output), targets);
    loss.backward();
    {
      RECORD_USER_SCOPE("Optimizer.step");
      const at::NoGradGuard no_grad;
      for (const at::Tensor& weights : {hidden, output}) {
        weights.sub_(weights.grad(), 0.05);
        weights.mutable_grad().reset();
      }
    }
    debugger.Stop();
    debugger.Step();
    std::cout << "step " << step << ": loss " << loss.item<double>() << '\n';
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
