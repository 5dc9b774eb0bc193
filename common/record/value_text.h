// Spells a call's values, dtypes and layouts as Python and torch print them.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "probe/v1/record.pb.h"

namespace probe {

// By the numbers of c10::MemoryFormat and c10::Layout.
inline constexpr std::array<std::string_view, 4> kMemoryFormats = {
    "contiguous_format", "preserve_format", "channels_last", "channels_last_3d"};
inline constexpr std::array<std::string_view, 8> kLayouts = {
    "torch.strided",    "torch.sparse_coo", "torch.sparse_csr", "torch._mkldnn",
    "torch.sparse_csc", "torch.sparse_bsr", "torch.sparse_bsc", "torch.jagged"};
inline constexpr std::string_view kNumpyArray = "numpy.ndarray";
// The type of a DTensor's local shard, in a record and in msprobe 26's folders. Some tools of 8.1.1
// pass over all types but "torch.Tensor", so the writer gives that, and the key "dtensor".
inline constexpr std::string_view kDTensor = "torch.distributed.tensor.DTensor";

// Of an integer, a string, a dtype, a device, a layout or a memory format.
std::optional<std::string> PlainText(const v1::Value& value);
// "torch.float32".
std::string DTypeText(const v1::Tensor& tensor);

// As Python prints it: "1.0", "1e-05", "inf".
std::string PythonReal(double value);

}  // namespace probe
