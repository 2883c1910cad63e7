#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>
#include <string>

// Arrays of numbers inside the `bytes` fields of messages. A std::string's buffer is aligned well enough for them.
namespace emberps {

static_assert(std::endian::native == std::endian::little, "the wire and the stored formats are little-endian");

// Returns the end of the copy. Most rows are so short that a call of memcpy would cost more than the copying. In
// a large batch of sources, g++ would run out of its budget for inlining before it came to this.
template <class T>
[[gnu::always_inline]] inline T* CopyRow(const T* from, size_t count, T* to) {
  constexpr size_t kAtOnce = 32 / sizeof(T);
  size_t i = 0;
  if (count * sizeof(T) > 256) return std::copy_n(from, count, to);
  for (; i + kAtOnce <= count; i += kAtOnce) std::memcpy(to + i, from + i, kAtOnce * sizeof(T));
  for (; i < count; ++i) to[i] = from[i];
  return to + count;
}

// Ignores bytes past the last whole element.
template <class T>
std::span<const T> Unpacked(const std::string& bytes) {
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

// Makes `bytes` an array of `count` elements, to be filled in.
template <class T>
std::span<T> ResizePacked(std::string& bytes, size_t count) {
  bytes.resize(count * sizeof(T));
  return {reinterpret_cast<T*>(bytes.data()), count};
}

template <class T>
void AppendPacked(std::string& bytes, std::span<const T> values) {
  if (!values.empty()) bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

}  // namespace emberps
