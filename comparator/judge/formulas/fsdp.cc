// The operators with which FSDP2 packs and unpacks the buffers of its collectives. torch defines
// them in Python, so a worker does not have them. They only copy, and so take any dtype.

#include <ATen/ATen.h>

#include "comparator/judge/formulas/formulas.h"

namespace probe {
namespace {

// Puts this rank's shards one after another, into its part of the buffer.
Results AllGatherCopyIn(const Arguments& a) {
  const at::Tensor buffer = a["all_gather_output"].tensor();
  const int64_t length = a["all_gather_input_numel"].integer();
  const at::Tensor own = buffer.narrow(0, length * a["rank"].integer(), length);
  const std::vector<at::Tensor> shards = a["all_gather_inputs"].tensors();
  const std::vector<at::Tensor> places = own.split_with_sizes(a["inp_split_sizes"].integers());
  for (size_t i = 0; i < places.size(); ++i) places[i].copy_(shards.at(i));
  return {own, buffer};
}

Results SplitWithSizesCopy(const Arguments& a) {
  const std::vector<at::Tensor> pieces = a["all_gather_output"].tensor().split_with_sizes(
      a["all_gather_input_split_sizes"].integers(), a["dim"].integer(0));
  const std::vector<at::Tensor> out = a["out"].tensors();
  for (size_t i = 0; i < pieces.size(); ++i) out.at(i).resize_as_(pieces[i]).copy_(pieces[i]);
  return {};
}

// Pads each tensor with zeros to a whole number of chunks, and gives each chunk a row.
Results ChunkCat(const Arguments& a) {
  const int64_t dim = a["dim"].integer(), chunks = a["num_chunks"].integer();
  TORCH_CHECK(chunks > 0, "num_chunks must be positive");
  std::vector<at::Tensor> rows;
  for (const at::Tensor& tensor : a["tensors"].tensors()) {
    const int64_t d = c10::maybe_wrap_dim(dim, tensor.dim());
    const int64_t length = (tensor.size(d) + chunks - 1) / chunks;
    std::vector<int64_t> shape = tensor.sizes().vec();
    shape[d] = length * chunks;
    const at::Tensor padded = tensor.new_zeros(shape);
    padded.narrow(d, 0, tensor.size(d)).copy_(tensor);
    rows.push_back(padded.unflatten(d, {chunks, length}).flatten(d + 1));
  }
  const at::Tensor joined = at::cat(rows, -1);
  a["out"].tensor().resize_(joined.sizes()).copy_(joined);
  return {};
}

}  // namespace

void AddFsdpFormulas(FormulaTable& fsdp) {
  fsdp["all_gather_copy_in"] = AllGatherCopyIn;
  fsdp["split_with_sizes_copy"] = SplitWithSizesCopy;
  fsdp["chunk_cat"] = ChunkCat;
  fsdp["copy_"] = [](const Arguments& a) -> Results {
    a["tensor"].tensor().copy_(a["data"].tensor());
    return {};
  };
}

}  // namespace probe
