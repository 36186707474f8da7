// What reductions and scans do with their tuples.

// Applies `move` to each word of a tuple.
template <class T, class Move> DEVICE T by_words(T value, Move move) {
  u32 words[sizeof(T) / 4];
  memcpy(words, &value, sizeof(T));
#pragma unroll
  for (u32 i = 0; i < sizeof(T) / 4; i++) words[i] = move(words[i], i);
  memcpy(&value, words, sizeof(T));
  return value;
}

template <class T> DEVICE T from_lane_above(T value, u32 distance) {
  return by_words(value, [&](u32 word, u32) { return __shfl_down_sync(WHOLE_WARP, word, distance); });
}

template <class T> DEVICE T from_lane_below(T value, u32 distance) {
  return by_words(value, [&](u32 word, u32) { return __shfl_up_sync(WHOLE_WARP, word, distance); });
}

template <class T> DEVICE T from_lane_number(T value, u32 lane) {
  return by_words(value, [&](u32 word, u32) { return __shfl_sync(WHOLE_WARP, word, lane); });
}

// What another block has written, which this one's cache may not have seen.
template <class T> DEVICE T load_fresh(const T* place) {
  return by_words(T(), [&](u32, u32 i) { return ((const volatile u32*)place)[i]; });
}

// A failed element counts as neutral, and a failed operator gives its left operand, so that the rest
// of the launch sees only values that the program could have made.
template <class K> DEVICE typename K::Tuple element(const K& k, i64 segment, i64 position, i64 point) {
  typename K::Tuple value = k.neutral();
  k.element(segment, position, point, value, [] {});
  return value;
}

template <class K, class T> DEVICE T combine(const K& k, T left, T right) {
  k.combine(left, right, left);
  return left;
}

// Shared memory that is only needed for a moment. A region has it once for each size, and not once for each phase.
template <u32 BYTES, u32 COUNT> DEVICE u64* shared_words() {
  __shared__ u64 words[(BYTES * COUNT + 7) / 8];
  return words;
}
template <class T, u32 COUNT> DEVICE T* shared_among_phases() { return (T*)shared_words<sizeof(T), COUNT>(); }

// The nearest powers of two, and the exponent of one.
DEVICE u32 power_above(u32 number) { return number <= 1 ? 1 : 1u << (32 - __clz(number - 1)); }
DEVICE u32 power_below(u32 number) { return number <= 1 ? 1 : 1u << (31 - __clz(number)); }
DEVICE u32 exponent_of(u32 power) { return 31 - __clz(power); }
