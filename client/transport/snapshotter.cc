#include "client/transport/snapshotter.h"

#include <cstring>
#include <vector>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "common/record/content.h"
#include "common/record/dtype.h"
#include "common/record/layout.h"

namespace probe {
namespace {

constexpr size_t kRememberedChunks = 100'000;
[[maybe_unused]] constexpr size_t kLeastUncachedCopy = 16 << 10;

Layout LayoutOf(const probe_view& view) {
  return {{view.shape, view.dims}, {view.strides, view.dims}};
}

v1::DType DTypeOf(const probe_view& view) { return static_cast<v1::DType>(view.dtype); }

// Training will not read the copy, so it should neither wait for its memory nor lose its own data
// to it. `out` is 64-byte aligned.
void CopyPastCaches(std::string_view bytes, char* out) {
  size_t done = 0;
#ifdef __SSE2__
  if (bytes.size() >= kLeastUncachedCopy) {
    for (; done + sizeof(__m128i) <= bytes.size(); done += sizeof(__m128i)) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + done),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes.data() + done)));
    }
    _mm_sfence();
  }
#endif
  std::memcpy(out + done, bytes.data() + done, bytes.size() - done);
}

// Calls visit(bytes, in_place) for each chunk of the view's content, until it returns false.
// `in_place` marks content so short that it is its own reference.
template <typename Visit>
bool ForEachChunk(const probe_view& view, Visit visit) {
  const Layout layout = LayoutOf(view);
  const int element = Info(DTypeOf(view)).size;
  const int64_t size = (view.packed != 0 ? layout.ElementCount() : layout.Extent()) * element;
  for (int64_t at = 0; at < size; at += kChunkBytes) {
    const int64_t length = std::min(kChunkBytes, size - at);
    const char* bytes = static_cast<const char*>(view.data) + at;
    if (view.packed != 0) {
      thread_local std::vector<char> scratch(kChunkBytes);
      Gather(view.data, element, layout, at / element, length / element, scratch.data());
      bytes = scratch.data();
    }
    if (!visit(std::string_view(bytes, length), size <= kInlineBytes)) return false;
  }
  return true;
}

}  // namespace

bool Snapshotter::Take(const probe_view& view, Statistics& statistics, char* reference) {
  const Layout layout = LayoutOf(view);
  // Each chunk's statistics are taken while it is in cache, if its bytes are just the elements.
  const bool fused = reference != nullptr && (view.packed != 0 || layout.IsDense());
  if (!fused) statistics.Add(DTypeOf(view), view.data, layout);
  if (reference == nullptr) return true;
  const v1::DType dtype = fused ? DTypeOf(view) : v1::DTYPE_UNSPECIFIED;
  return ForEachChunk(view, [&](std::string_view bytes, bool in_place) {
    if (in_place) {
      if (fused) statistics.Add(dtype, bytes.data(), bytes.size() / Info(dtype).size);
      std::ranges::copy(bytes, reference);
      return true;
    }
    Digest digest;
    if (!TakeChunk(bytes, dtype, statistics, digest)) return false;
    reference = std::ranges::copy(digest, reference).out;
    return true;
  });
}

bool Snapshotter::TakeChunk(std::string_view bytes, v1::DType dtype, Statistics& statistics,
                            Digest& digest) {
  digest = DigestOf(bytes);
  std::optional<Known> known = Find(digest);
  const bool wanted = dtype != v1::DTYPE_UNSPECIFIED;
  if (!known || (wanted && known->dtype != dtype)) {
    BlockPool::Slice copy;
    if (!known) {
      copy = options_.push ? queue_.TryAllocate(bytes.size()) : queue_.Allocate(bytes.size());
      if (copy == nullptr) return false;
      CopyPastCaches(bytes, copy.get());
    }
    known = Known{dtype};
    if (wanted) known->statistics.Add(dtype, bytes.data(), bytes.size() / Info(dtype).size);
    const int64_t copied = copy == nullptr ? 0 : std::ssize(bytes);
    if (copied > 0) {
      SendQueue::Entry entry{.kind = SendQueue::Entry::Kind::kChunk,
                             .bytes = std::move(copy),
                             .size = copied,
                             .digest = digest};
      options_.push ? options_.push(std::move(entry)) : queue_.Push(std::move(entry));
    }
    absl::MutexLock lock(mu_);
    if (copied > 0 || !options_.forget_after_bytes) Remember(digest, *known, copied);
  }
  if (wanted) statistics.Add(known->statistics);
  return true;
}

bool Snapshotter::Unchanged(const probe_view& view, const char* reference) {
  return ForEachChunk(view, [&](std::string_view bytes, bool in_place) {
    if (in_place) return bytes == std::string_view(reference, bytes.size());
    const std::string_view expected(std::exchange(reference, reference + sizeof(Digest)),
                                    sizeof(Digest));
    return View(DigestOf(bytes)) == expected;
  });
}

std::optional<Snapshotter::Known> Snapshotter::Find(const Digest& digest) {
  absl::MutexLock lock(mu_);
  if (const auto found = recent_.find(digest); found != recent_.end()) return found->second;
  const auto found = older_.find(digest);
  if (found == older_.end()) return std::nullopt;
  const Known known = found->second;
  if (!options_.forget_after_bytes) Remember(digest, known, 0);
  return known;
}

void Snapshotter::Remember(const Digest& digest, const Known& known, int64_t copied_bytes) {
  if (options_.forget_after_bytes == 0) return;
  recent_bytes_ += copied_bytes;
  if (recent_.size() >= kRememberedChunks ||
      recent_bytes_ > options_.forget_after_bytes.value_or(INT64_MAX)) {
    older_ = std::exchange(recent_, {});
    recent_bytes_ = 0;
  }
  recent_[digest] = known;
}

void Snapshotter::ForgetAll() {
  absl::MutexLock lock(mu_);
  recent_.clear();
  older_.clear();
}

}  // namespace probe
