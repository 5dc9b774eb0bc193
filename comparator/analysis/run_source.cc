#include "comparator/analysis/run_source.h"

#include "absl/status/status_macros.h"
#include "common/record/dtype.h"
#include "common/record/elements.h"

namespace probe {

absl::StatusOr<std::string> ReadElements(CallCursor& cursor, v1::Call& call, uint32_t tensor) {
  ABSL_ASSIGN_OR_RETURN(std::string memory, cursor.Bytes(call, tensor));
  return ElementsOf(call.tensors(static_cast<int>(tensor)), std::move(memory));
}

absl::StatusOr<std::string> ElementsOf(const v1::Tensor& described, std::string memory) {
  const Layout layout = Layout::Of(described);
  const bool lazy = described.conjugate() || described.negative();
  if (!lazy && (described.packed() || layout.IsRowMajor())) return memory;
  // An expanded tensor can name any number of elements with a few bytes.
  constexpr int64_t kMaxExpanded = int64_t{1} << 28;
  if (layout.ElementCount() > std::max(kMaxExpanded, layout.Extent()) && !described.packed()) {
    return absl::ResourceExhaustedError("a tensor is expanded to more elements than can be held");
  }
  std::string elements(layout.ElementCount() * Info(described.dtype()).size, '\0');
  if (elements.empty()) return elements;
  CopyElements(described, memory.data(), 0, layout.ElementCount(), elements.data());
  return elements;
}

const v1::Frame* OwnFrame(const std::vector<v1::Frame>& stack) {
  const auto own = std::ranges::find(stack, false, &v1::Frame::library);
  return own != stack.end() ? &*own : stack.empty() ? nullptr : stack.data();
}

}  // namespace probe
