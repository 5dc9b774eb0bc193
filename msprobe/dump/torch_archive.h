// Takes apart what torch.save writes: a pickle, and the storages that its tensors refer to. It runs
// nothing, and leaves the storages where they are.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "msprobe/dump/pickle.h"
#include "msprobe/dump/zip_directory.h"
#include "probe/v1/record.pb.h"

namespace probe {

class TorchArchive {
 public:
  // Whether the bytes begin as such a file does.
  static bool Begins(std::string_view bytes);

  // Takes a zip archive, or the form from before torch 1.6. `bytes` must outlive the result.
  // InvalidArgument, saying what is wrong, if they are neither or are big-endian.
  static absl::StatusOr<std::unique_ptr<TorchArchive>> Open(std::string_view bytes,
                                                            const PickleLimits& limits);

  // What was saved.
  const PickleObject& root() const { return *root_; }
  // InvalidArgument if there is no storage with that key. Its CRC has not been checked.
  absl::StatusOr<ZipEntry> Storage(const std::string& key) const;

 private:
  explicit TorchArchive(const PickleLimits& limits) : reader_(limits) {}
  absl::Status ReadZipped(std::string_view bytes);
  absl::Status ReadLegacy(std::string_view bytes);

  PickleReader reader_;
  const PickleObject* root_ = nullptr;
  absl::flat_hash_map<std::string, ZipEntry> storages_;
};

// All that a pickle says of a dense tensor.
struct PickledTensor {
  // Its dtype, shape, strides, lazy bits and device. The layout has not been validated.
  v1::Tensor tensor;
  std::string storage_key;
  int64_t offset = 0;  // In elements.
};

// Nothing if the object is no dense tensor or parameter. InvalidArgument if it is a malformed one.
absl::StatusOr<std::optional<PickledTensor>> TensorIn(const PickleObject& object);

// Whether the pickle of a dense tensor may name this global.
bool IsGlobalOfTensor(std::string_view global);

// The type that a global such as "torch.float32" names.
std::optional<v1::DType> DTypeGlobal(std::string_view global);

// The items of a tuple of integers, or of a torch.Size. Nothing for any other object, or for null.
std::optional<std::vector<int64_t>> IntegersIn(const PickleObject* tuple);

}  // namespace probe
