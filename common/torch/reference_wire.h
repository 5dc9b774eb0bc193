// How a training process asks its own probe-worker for a call's reference, over a socket pair. It
// needs nothing but the system's headers, so that capture can include it.
//
// A message is a list of parts. The worker answers each request in turn.
//
//   request  the serialized v1::Call; the CPU generator's state before the call, or nothing;
//            then a digest and its bytes for each chunk
//   answer   why there is no reference, or nothing; the generator's state after it, or nothing;
//            then a ReferencePlace and the elements, row-major, for each tensor to overwrite
#pragma once

#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace probe {

// The worker is told this as it starts, and refuses any other.
inline constexpr int kReferenceProtocol = 1;

struct ReferencePlace {
  uint32_t is_argument = 0;
  // Among the arguments' tensors, or among all the results; both with their lists flattened.
  uint32_t index = 0;
};

// False if the other end has gone, or if the socket's time limit has passed.
inline bool WriteParts(int socket, std::span<const std::string_view> parts) {
  const auto write = [socket](const void* data, size_t size) {
    for (const char* at = static_cast<const char*>(data); size > 0;) {
      const ssize_t sent = send(socket, at, size, MSG_NOSIGNAL);
      if (sent < 0 && errno == EINTR) continue;
      if (sent <= 0) return false;
      at += sent;
      size -= sent;
    }
    return true;
  };
  std::vector<uint64_t> sizes = {parts.size()};
  for (const std::string_view part : parts) sizes.push_back(part.size());
  bool written = write(sizes.data(), sizes.size() * sizeof(uint64_t));
  for (const std::string_view part : parts) written = written && write(part.data(), part.size());
  return written;
}

// Nothing in those same cases. Otherwise the number of parts is even, and at least two.
inline std::optional<std::vector<std::string>> ReadParts(int socket) {
  const auto read = [socket](void* data, size_t size) {
    for (char* at = static_cast<char*>(data); size > 0;) {
      const ssize_t received = recv(socket, at, size, 0);
      if (received < 0 && errno == EINTR) continue;
      if (received <= 0) return false;
      at += received;
      size -= received;
    }
    return true;
  };
  uint64_t count = 0;
  if (!read(&count, sizeof(count)) || count < 2 || count % 2 != 0) return std::nullopt;
  std::vector<uint64_t> sizes(count);
  if (!read(sizes.data(), count * sizeof(uint64_t))) return std::nullopt;
  std::vector<std::string> parts;
  for (const uint64_t size : sizes) {
    if (!read(parts.emplace_back(size, '\0').data(), size)) return std::nullopt;
  }
  return parts;
}

}  // namespace probe
