#include "client/capture/meter.h"

#include <algorithm>
#include <array>
#include <cmath>

#include <ATen/ops/cat.h>
#include <ATen/ops/pow.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include "client/capture/device_statistics.h"
#include "client/capture/own_work.h"
#include "client/capture/tensor_kinds.h"
#include "client/transport/probe_tools.h"
#include "common/base/counts.h"
#include "common/torch/torch_releases.h"
#include "common/torch/torch_types.h"

namespace probe::capture {
namespace {

constexpr int64_t kBins = kAdamBins;

c10::Stream CurrentStream(c10::Device device) {
  return c10::impl::VirtualGuardImpl(device.type()).getStream(device);
}

at::Tensor Dense(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
}

// Their elements then correspond, in memory's order.
std::pair<at::Tensor, at::Tensor> DenseAlike(const at::Tensor& a, const at::Tensor& b) {
  TORCH_CHECK(a.numel() == b.numel(), "the two tensors differ in size");
  if (a.sizes() == b.sizes() && a.strides() == b.strides()) return {Dense(a), Dense(b)};
  return {a.contiguous(), b.contiguous()};
}

// The kernels of common/base/counts.h take these. Any other tensor is counted by torch's operators.
bool IsHostFloat(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.scalar_type() == at::kFloat;
}

at::Tensor Widened(const at::Tensor& piece) {
  return piece.scalar_type() == at::kDouble ? piece : piece.to(at::kFloat);
}

at::Tensor Zeros(const at::Tensor& like, int64_t count) {
  return like.new_zeros({count}, WidestFloat(like.device().type()));
}

Row RowOf(const at::Tensor& numbers) {
  if (!numbers.is_cpu()) return numbers;
  const double* first = numbers.const_data_ptr<double>();
  return std::vector<double>(first, first + numbers.numel());
}

// A float32 is below `limit` just when it is below this.
float RoundedUp(double limit) {
  const auto nearest = static_cast<float>(limit);
  return nearest < limit ? std::nextafter(nearest, INFINITY) : nearest;
}

at::Tensor CountSmaller(const at::Tensor& dense, double limit) {
  at::Tensor count = Zeros(dense, 1);
  if (std::isnan(limit)) return count.fill_(limit);
  for (const at::Tensor& piece : Pieces(dense)) {
    const at::Tensor size = Widened(piece.is_complex() ? piece.abs() : piece).abs();
    count.add_(size.lt(size.scalar_type() == at::kFloat ? RoundedUp(limit) : limit).sum());
  }
  return count;
}

std::vector<double> MeasureOnHost(const at::Tensor& tensor, double limit) {
  probe_statistics s{.min = INFINITY, .max = -INFINITY};
  double small = std::isnan(limit) ? limit : 0;
  if (tensor.numel() > 0) {
    const probe_view view{tensor.const_data_ptr(), DTypeNumber(tensor.scalar_type()),
                          static_cast<uint32_t>(tensor.dim()), tensor.sizes().data(),
                          tensor.strides().data()};
    probe_measure(&view, &s);
    if (!std::isnan(limit) && s.min < limit && s.max > -limit) {
      const at::Tensor dense = Dense(tensor);
      small = IsHostFloat(dense) ? probe_count_smaller(dense.const_data_ptr<float>(), dense.numel(),
                                                       RoundedUp(limit))
                                 : CountSmaller(dense, limit).item<double>();
    }
  }
  const auto real = [](uint64_t count) { return static_cast<double>(count); };
  return {-s.min,
          s.max,
          s.sum,
          s.sum_of_squares,
          real(s.nan_count),
          real(s.positive_infinity_count),
          real(s.negative_infinity_count),
          small};
}

// A row has two places before its bins. The first takes what belongs in none.
void AddToBins(const at::Tensor& values, at::Tensor& row) {
  const at::Tensor bins = values.add(1).mul_(kBins / 2).floor_().clamp_(0, kBins - 1).add_(2);
  const at::Tensor places =
      bins.masked_fill(values.abs().le(kAdamReach).logical_not_(), 0).to(at::kLong);
  row.scatter_add_(0, places, row.new_ones({1}).expand_as(places));
}

}  // namespace

class Meter::Watcher final : public ModuleBackward {
 public:
  Watcher(std::shared_ptr<Meter> meter, std::vector<int64_t> inputs, std::vector<int64_t> outputs)
      : meter_(std::move(meter)),
        input_tokens_(std::move(inputs)),
        output_tokens_(std::move(outputs)) {}

 private:
  bool current() const override { return turn_ == meter_->turn_; }
  void BeginPass() override { ++meter_->arrivals_; }

  void SeeOutput(size_t output, const at::Tensor& gradient, const Shape& shape) override {
    Take(output_tokens_[output], [&] { return InShape(gradient, shape); });
  }

  void SeePart(size_t input, const at::Tensor& part) override {
    Take(input_tokens_[input], [&] { return AddPart(input, part).value_or(at::Tensor()); });
  }

  template <typename Get>
  void Take(int64_t token, Get get) noexcept try {
    const at::Tensor gradient = token < 0 ? at::Tensor() : get();
    if (!gradient.defined()) return;
    Gradient taken{token, meter_->Measure(gradient)};
    const std::lock_guard lock(meter_->mutex_);
    meter_->gradients_.push_back(std::move(taken));
  } catch (const std::exception& error) {
    const std::lock_guard lock(meter_->mutex_);
    meter_->problem_ = error.what();
  }

  const std::shared_ptr<Meter> meter_;
  const uint64_t turn_ = meter_->turn_;
  const std::vector<int64_t> input_tokens_, output_tokens_;
};

Meter::Measurement Meter::Describe(const at::Tensor& tensor) {
  return {.order = order_++,
          .dtype = tensor.scalar_type(),
          .shape = HasPlainShape(tensor) ? tensor.sizes().vec() : std::vector<int64_t>()};
}

bool Meter::Admit(const at::Tensor& tensor) {
  if (UnreadableKind(tensor) != nullptr) return false;
  if (tensor.numel() == 0) return true;
  // FSDP frees the memory under a parameter, and leaves it its shape.
  const int64_t end = (tensor.storage_offset() + Extent(tensor)) * tensor.element_size();
  if (end > static_cast<int64_t>(tensor.storage().nbytes())) return false;
  if (tensor.is_cpu()) return true;
  const c10::Stream stream = CurrentStream(tensor.device());
  if (IsCapturing(stream)) return false;
  const std::lock_guard lock(mutex_);
  if (std::count(streams_.begin(), streams_.end(), stream) == 0) streams_.push_back(stream);
  return true;
}

Meter::Measurement Meter::Measure(const at::Tensor& wrapped) {
  at::Tensor tensor = Unwrapped(wrapped);
  Measurement measured = Describe(tensor);
  if (!Admit(tensor)) return measured;
  const OwnWork own;
  if (tensor.is_neg()) tensor = tensor.resolve_neg();
  if (tensor.is_cpu() || tensor.numel() == 0) {
    measured.row = MeasureOnHost(tensor, near_zero_);
  } else {
    const at::Tensor dense = Dense(tensor.is_complex() ? tensor.abs() : tensor);
    measured.row = at::cat({SumsOnDevice(dense), CountSmaller(dense, near_zero_)});
  }
  return measured;
}

Meter::Measurement Meter::SignAgreement(const at::Tensor& a, const at::Tensor& b) {
  Measurement measured = Describe(a);
  if (!Admit(a) || !Admit(b)) return measured;
  const OwnWork own;
  const auto [x, y] = DenseAlike(a, b);
  if (IsHostFloat(x) && IsHostFloat(y)) {
    const int64_t sum =
        probe_sign_agreement(x.const_data_ptr<float>(), y.const_data_ptr<float>(), x.numel());
    measured.row = std::vector<double>{0, 0, static_cast<double>(sum)};
    return measured;
  }
  const at::Tensor row = Zeros(y, 3);
  const std::vector<at::Tensor> xs = Pieces(x), ys = Pieces(y);
  for (size_t i = 0; i < xs.size(); ++i) {
    const at::Tensor product = Widened(xs[i].to(y.device())).sign().mul(Widened(ys[i]).sign());
    row.slice(0, 2).add_(product.nansum());
  }
  measured.row = RowOf(row);
  return measured;
}

std::pair<Meter::Measurement, Meter::Measurement> Meter::AdamBins(const at::Tensor& m,
                                                                  const at::Tensor& v,
                                                                  const at::Tensor& step,
                                                                  double beta1, double beta2,
                                                                  double epsilon) {
  std::pair measured{Describe(m), Describe(m)};
  if (!Admit(m) || !Admit(v)) return measured;
  const OwnWork own;
  const auto [x, y] = DenseAlike(m, v);
  if (IsHostFloat(x) && IsHostFloat(y)) {
    const auto scale = [t = step.item<double>()](double beta) {
      return 1 / (1 - std::pow(beta, t));
    };
    std::array<uint64_t, 2 * kBins> bins{};
    probe_count_adam(x.const_data_ptr<float>(), y.const_data_ptr<float>(), x.numel(), scale(beta1),
                     scale(beta2), epsilon, bins.data());
    const auto row = [](const uint64_t* first) {
      std::vector<double> numbers(2);
      numbers.insert(numbers.end(), first, first + kBins);
      return numbers;
    };
    measured.first.row = row(bins.data());
    measured.second.row = row(bins.data() + kBins);
    return measured;
  }
  const auto correction = [&](double beta) {
    return at::pow(beta, step.reshape({}).to(WidestFloat(step.device().type()))).neg_().add_(1);
  };
  const at::Tensor first = correction(beta1), second = correction(beta2);
  at::Tensor update = Zeros(x, 2 + kBins), ratio = Zeros(x, 2 + kBins);
  const std::vector<at::Tensor> xs = Pieces(x), ys = Pieces(y);
  for (size_t i = 0; i < xs.size(); ++i) {
    const at::Tensor mean = Widened(xs[i]).div(first), root = Widened(ys[i]).div(second).sqrt_();
    AddToBins(mean.div(root.add(epsilon)), update);
    AddToBins(mean.div(root), ratio);
  }
  measured.first.row = RowOf(update);
  measured.second.row = RowOf(ratio);
  return measured;
}

void Meter::Watch(ModuleEdges& edges, const std::vector<at::Tensor>& outputs,
                  std::vector<int64_t> input_tokens, std::vector<int64_t> output_tokens) {
  edges.Watch(outputs, *std::make_shared<Watcher>(shared_from_this(), std::move(input_tokens),
                                                  std::move(output_tokens)));
}

std::pair<std::vector<Meter::Gradient>, std::string> Meter::TakeGradients() {
  const std::lock_guard lock(mutex_);
  return {std::exchange(gradients_, {}), std::exchange(problem_, {})};
}

void Meter::JoinStreams() {
  const std::lock_guard lock(mutex_);
  for (const c10::Stream& stream : std::exchange(streams_, {})) {
    const c10::Stream current = CurrentStream(stream.device());
    if (stream == current) continue;
    c10::Event event(stream.device_type());
    event.record(stream);
    event.block(current);
  }
}

Fetch::Fetch(const at::Tensor& tensor) {
  const OwnWork own;
  host_ = tensor.to(tensor.options().device(c10::kCPU), /*non_blocking=*/true);
  if (!tensor.is_cpu())
    event_.emplace(tensor.device().type()).record(CurrentStream(tensor.device()));
}

at::Tensor Fetch::Wait() const {
  if (!Arrived()) event_->synchronize();
  return host_;
}

}  // namespace probe::capture
