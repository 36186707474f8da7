// Arrays that stay on the chip, in a region that is tailored to its sizes.

// As `claim_supplied`, for buffers of so many `bytes` in a row in shared memory.
template <class T, class... Holders> DEVICE void claim_resident(T*& array, u32 offset, u32 bytes, Holders... interfering) {
  char* place = shared_memory + offset;
#pragma unroll
  for (u32 i = 0; i < sizeof...(interfering); i++) place += (... || (place == (char*)interfering)) ? bytes : 0;
  array = (T*)place;
}

// A block only has the elements of its own threads' points.
template <class T> DEVICE T& own_element(T* array, u32 point) { return array[point / (WARP * team_blocks()) * WARP + point % WARP]; }

// Stores an element for the blocks of a cluster that read it.
template <u32 READERS, class T> DEVICE void mirror(T* array, u32 position, T value) {
  constexpr bool IS_FOR_ALL = READERS + 1 == 1 << KNOWN_BLOCKS;
  array[position] = value;
#pragma unroll
  for (u32 step = 1; step < KNOWN_BLOCKS; step++)
    if (READERS >> step & 1) store_in_block(array + position, IS_FOR_ALL && !(KNOWN_BLOCKS & KNOWN_BLOCKS - 1) ? blockIdx.x ^ step : (blockIdx.x + step) % team_blocks(), value);
}

// Each thread has a part in `ROUNDS` points or segments. `LANES` threads share a segment, and take turns with a `RUN` of its
// elements until they have `EACH`. All of that is written out, so that what they hold for each element can be in registers.
template <int ROUNDS_, int LANES_, int EACH_, int RUN_> struct Deal {
  static constexpr int ROUNDS = ROUNDS_, LANES = LANES_, EACH = EACH_, RUN = RUN_;

  static DEVICE i32 outer(int round) { return u32(team_thread() + round * team_threads()) / LANES; }
  static DEVICE i32 inner(int slot) { return (slot / RUN * LANES + threadIdx.x % LANES) * RUN + slot % RUN; }

  template <class Work> static DEVICE void for_slots(Work work) {
#pragma unroll
    for (int round = 0; round < ROUNDS; round++)
#pragma unroll
      for (int slot = 0; slot < EACH; slot++) work(round * EACH + slot, outer(round), inner(slot));
  }
};

template <class K, class Held> DEVICE void take(K& k, const Held* held, int slot) { k.held = held[slot]; }
template <class K> DEVICE void take(K&, decltype(nullptr), int) {}

template <class D, class K, class Held> DEVICE void deal_threads(K k, Held held) {
#pragma unroll
  for (int round = 0; round < D::ROUNDS; round++)
    if (take(k, held, round); D::outer(round) < k.count()) k.thread(widened(D::outer(round)), nullptr, [] {});
}

// As `fold_own_points`. Each round is a row of the tree.
template <class D, class K, class Held> DEVICE typename K::Tuple fold_dealt_points(K k, Held held) {
  typename K::Tuple rows[D::ROUNDS];
#pragma unroll
  for (int round = 0; round < D::ROUNDS; round++) {
    const i64 point = widened(D::outer(round));
    take(k, held, round), rows[round] = k.neutral();
    if (point < k.count()) rows[round] = combine(k, k.neutral(), element(k, 0, point, point));
  }
#pragma unroll
  for (int round = 0; round < D::ROUNDS; round++)
    if (!K::IS_FREE) rows[round] = fold_warp(k, rows[round]);
    else if (round > 0) rows[0] = combine(k, rows[0], rows[round]);
  return K::IS_FREE ? fold_warp(k, rows[0]) : fold_tree<D::ROUNDS>(k, rows, D::ROUNDS);
}

// As `reduce_segments`, for segments of a single row.
template <class D, class K, class Held> DEVICE void deal_segments(K k, Held held) {
  constexpr int STRETCH = K::COMMUTATIVE ? D::EACH : D::RUN;
#pragma unroll
  for (int round = 0; round < D::ROUNDS; round++) {
    const i64 segment = widened(D::outer(round));
    if (segment - threadIdx.x % WARP / D::LANES >= k.segments()) return;
    auto total = k.neutral();
#pragma unroll
    for (int first = 0; first < D::EACH; first += STRETCH) {
      auto leaf = k.neutral();
#pragma unroll
      for (int slot = first; slot < first + STRETCH; slot++) {
        const i64 position = widened(D::inner(slot));
        take(k, held, round * D::EACH + slot);
        if (segment < k.segments() && position < k.length()) leaf = combine(k, leaf, element(k, segment, position, segment * k.length() + position));
      }
      leaf = fold_row(k, leaf, D::LANES);
      if (K::COMMUTATIVE) total = leaf;
      else if (threadIdx.x % D::LANES == 0) total = combine(k, total, leaf);
    }
    if (segment < k.segments() && threadIdx.x % D::LANES == 0) k.store(segment, 0, total);
  }
}

// A barrier with only the blocks that are so many `STEPS` further round a grid. Each counts its own arrivals in a line of
// the cache by itself, where the others can see them.
template <u32... STEPS> DEVICE void meet_neighbours(u64* counters, u64& arrivals) {
  u32 step = 0, lane = 0;
  ((step = threadIdx.x == lane++ ? STEPS : step), ...);
  __syncthreads();
  if (arrivals++; threadIdx.x < WARP && lane > 0) {
    if (threadIdx.x == 0) release_to_grid(), send_word(counters + blockIdx.x * COUNTER_WORDS, arrivals);
    u64* other = counters + (blockIdx.x + step) % team_blocks() * COUNTER_WORDS;
    while (__any_sync(WHOLE_WARP, step && load_relaxed(other) < arrivals)) {}
    if (step) load_and_acquire(other);
  }
  __syncthreads();
}
