// Reductions. The order in which a segment's elements are combined follows from the sizes alone, so that a launch, a graph
// and any team all give the same bits:
//
// - The elements are dealt out to `rows * lanes` leaves, and each leaf combines its own one after another.
// - A warp combines the `lanes` leaves of each row.
// - The rows are combined in a tree: each of the first half with its like in the second, and so on.
//
// So the rows that are the same modulo a power of two make a subtree, and that many warps or blocks can share the tree out.
// An operator that `IS_FREE` gives the same in any order, and takes the quickest.

struct Order {
  u32 lanes, rows;
};

// Both are powers of two. There are about as many leaves in all segments as a large card has threads.
template <class K> DEVICE Order order_of(const K& k) {
  const u32 length = sc_smin(sc_smax(k.length(), 0ll), 32ll * LEAVES), segments = sc_smin(sc_smax(k.segments(), 1ll), i64(LEAVES));
  // With an element for each leaf, a region's thread keeps the points that it has in a map.
  if (K::COMMUTATIVE && segments == 1) return {WARP, power_above(min(length, (K::IS_FREE ? 4 : 1) * LEAVES) + WARP - 1 >> 5)};
  // Segments keep the card busy side by side, so a leaf of light elements has more of them, to amortise the shuffles.
  const u32 shift = segments > 1, grain = K::GRAIN > 1 ? K::GRAIN << shift : 1;
  const u32 spare = LEAVES << shift >> exponent_of(power_above(segments)), leaves = min(spare, power_above((length + grain - 1) / grain));
  if (segments == 1 || leaves >= WARP) return {WARP, (leaves + WARP - 1) / WARP};
  return {min(WARP, max(power_above(length / 8), leaves)), 1};
}

// The number whose bits are those of one below a power of two, backwards.
DEVICE u32 reversed(u32 number, u32 power) { return power == 1 ? 0 : __brev(number) >> (32 - exponent_of(power)); }

// Combines the values of each `lanes` neighbouring threads of a warp, in order, into the first.
template <class K, class T> DEVICE T fold_lanes(const K& k, T value, u32 lanes) {
  for (u32 distance = 1; distance < lanes; distance *= 2) {
    T other = from_lane_above(value, distance);
    if ((threadIdx.x & (2 * distance - 1)) == 0) value = combine(k, value, other);
  }
  return value;
}

// The same for a warp's first `lanes` threads. The others must have the neutral element.
template <class K, class T> DEVICE T fold_warp(const K& k, T value, u32 lanes = WARP) {
#if __CUDA_ARCH__ >= 800
  if constexpr (K::IS_PLAIN)
    if (lanes > 2) return k.across_warp(value);
#endif
  return fold_lanes(k, value, lanes);
}

// The tree over so many of `MOST` values, in one thread.
template <u32 MOST, u32 FIRST = 0, u32 STEP = 1, class K, class T> DEVICE T fold_tree(const K& k, const T* values, u32 count) {
  if constexpr (STEP >= MOST) {
    return values[FIRST];
  } else {
    const T left = fold_tree<MOST, FIRST, 2 * STEP>(k, values, count), right = fold_tree<MOST, FIRST + STEP, 2 * STEP>(k, values, count);
    return FIRST + STEP < count ? combine(k, left, right) : left;
  }
}

// The tree over the values of a warp's first lanes, into the first.
template <class K, class T> DEVICE T fold_halves(const K& k, T value, u32 count) {
  const u32 lane = threadIdx.x % WARP;
  if constexpr (K::IS_FREE) return fold_warp(k, lane < count ? value : k.neutral(), count);
#pragma unroll 1
  for (u32 distance = count / 2; !K::IS_PLAIN && distance > 0; distance /= 2) {
    const T other = from_lane_above(value, distance);
    if (lane < distance) value = combine(k, value, other);
  }
#pragma unroll
  for (u32 distance = WARP / 2; K::IS_PLAIN && distance > 0; distance /= 2)
    if (distance < count) value = combine(k, value, from_lane_above(value, distance));
  return value;
}

// The same for values that a warp can `get` from shared memory. A few sums take less time than their shuffles would.
template <u32 MOST, class K, class Get> DEVICE typename K::Tuple fold_stored(const K& k, u32 count, Get get) {
  typedef typename K::Tuple T;
  if constexpr (K::IS_PLAIN && !K::IS_FREE && sizeof(T) <= 16) {
    T values[MOST];
#pragma unroll
    for (u32 i = 0; i < MOST; i++) values[i] = i < count ? get(i) : T();
    return fold_tree<MOST>(k, values, count);
  }
  return fold_halves(k, threadIdx.x % WARP < count ? get(threadIdx.x % WARP) : k.neutral(), count);
}

// In a block of `SIZE`, each warp that `leads` gets the tree over the values of so many warps from its own on.
template <u32 SIZE, class K, class T> DEVICE T fold_warps(const K& k, T value, u32 count, bool leads) {
  T* own = shared_among_phases<T, SIZE / WARP>() + threadIdx.x / WARP;
  if (threadIdx.x % WARP == 0) *own = value;
  __syncthreads();
  if (leads) value = fold_stored<SIZE / WARP>(k, count, [&](u32 warp) { return own[warp]; });
  __syncthreads();
  return value;
}

// As `run_batch`, for the elements of a reduction.
template <int INDEX = 0, class K, class T, class Point> DEVICE void start_batch(const K& k, T* values, i64 segment, Point position, Point step, Point end) {
  k.element(segment, widened(position), segment * k.length() + widened(position), values[INDEX], [&] {
    if constexpr (INDEX + 1 < K::BATCH)
      if (step < end - position) start_batch<INDEX + 1>(k, values, segment, position + step, step, end);
  });
}

// Deals a batch of elements out to some totals, in turn.
template <u32 TOTALS, class K, class T, class Point> DEVICE void fold_batch(const K& k, T* totals, i64 segment, Point position, Point step, Point end) {
  __builtin_assume(position >= 0);
  T values[K::BATCH];
#pragma unroll
  for (int i = 0; i < K::BATCH; i++) values[i] = k.neutral();
  start_batch(k, values, segment, position, step, end);
#pragma unroll
  for (int i = 0; i < K::BATCH; i++)
    if (i * step < end - position) totals[i % TOTALS] = combine(k, totals[i % TOTALS], values[i]);
}

// The same for every `step`th element from `position` up to `end`. Only elements that overlap can go to several totals.
template <u32 TOTALS, class K, class T, class Point> DEVICE void fold_elements(const K& k, T* totals, i64 segment, Point position, Point step, Point end) {
  if constexpr (K::OVERLAPS) {
#pragma unroll 1
    for (; position < end; position += K::BATCH * step) fold_batch<TOTALS>(k, totals, segment, position, step, end);
    return;
  }
  const i64 start = segment * k.length();
  if (K::BATCH > 1) {
    for (; position + (K::BATCH - 1) * step < end; position += K::BATCH * step) {
      T batch[K::BATCH];
#pragma unroll
      for (int i = 0; i < K::BATCH; i++) batch[i] = element(k, segment, position + i * step, start + position + i * step);
#pragma unroll
      for (int i = 0; i < K::BATCH; i++) *totals = combine(k, *totals, batch[i]);
    }
  }
#pragma unroll 1
  for (; position < end; position += step) *totals = combine(k, *totals, element(k, segment, position, start + position));
}

template <class K, class T> DEVICE T fold_row(const K& k, T leaf, u32 lanes) { return lanes < WARP ? fold_lanes(k, leaf, lanes) : fold_warp(k, leaf); }

// If the operands must keep their order, a row is a stretch of the segment instead, and its lanes take short runs in turn.
// The rows that the tree combines first have neighbouring stretches.
template <class K> DEVICE typename K::Tuple fold_stretch(const K& k, i64 segment, i64 length, Order order, u32 row) {
  const u32 lane = threadIdx.x & (order.lanes - 1);
  const i64 share = k.length() + order.rows - 1 >> exponent_of(order.rows), begin = reversed(row, order.rows) * share;
  const i64 end = sc_smin(length, begin + share), run = sc_smin(share + order.lanes - 1 >> exponent_of(order.lanes), 8ll);
  auto total = k.neutral();
  for (i64 done = 0; done < share; done += order.lanes * run) {
    const i64 first = begin + done + lane * run;
    auto leaf = k.neutral();
    fold_elements<1>(k, &leaf, segment, first, 1ll, sc_smin(end, first + run));
    leaf = fold_row(k, leaf, order.lanes);
    if (lane == 0) total = combine(k, total, leaf);
  }
  return total;
}

// Gives a row's first lane the subtree of every `step`th row from `first`. `length` is zero if the segment does not exist.
// It may take several rows `AT_ONCE`, whose loads then overlap, if the most rows that there can be give each warp so many.
template <u32 AT_ONCE, class K, class Point> DEVICE typename K::Tuple fold_rows(const K& k, i64 segment, Point length, Order order, u32 first, u32 step) {
  typedef typename K::Tuple T;
  const u32 own = K::IS_FREE || order.rows < step ? 1 : order.rows >> exponent_of(step), turns = (own + AT_ONCE - 1) / AT_ONCE;
  const u32 leaves = order.lanes * (AT_ONCE > 1 ? turns * step : K::IS_FREE ? step : order.rows);
  // Lane `i` has the subtree of height `i` that still waits for its other half.
  T waiting, total = k.neutral();
#pragma unroll 1
  for (u32 turn = 0; first < order.rows; turn++) {
    const u32 row = first + reversed(turn, turns) * step;
    if constexpr (K::COMMUTATIVE) {
      T totals[AT_ONCE];
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++) totals[i] = k.neutral();
      fold_elements<AT_ONCE>(k, totals, segment, Point(row * WARP + (threadIdx.x & (order.lanes - 1))), Point(leaves), length);
#pragma unroll
      for (u32 i = 0; i < AT_ONCE; i++)
        if (i < own) totals[i] = fold_row(k, totals[i], order.lanes);
      total = fold_tree<AT_ONCE>(k, totals, own);
    } else {
      total = fold_stretch(k, segment, length, order, row);
    }
    if (turns == 1) break;
    u32 height = 0;
    for (total = from_lane_number(total, 0); turn >> height & 1; height++) total = combine(k, from_lane_number(waiting, height), total);
    if (turn + 1 == turns) break;
    if (threadIdx.x % WARP == height) waiting = total;
  }
  return total;
}

// Gives the first thread of a block the tree over what up to four times as many blocks have left.
template <u32 SIZE, class K, class T> DEVICE T fold_partials(const K& k, const T* partials, u32 count) {
  const u32 warps = min(count, SIZE / WARP), first = threadIdx.x % WARP * warps + threadIdx.x / WARP;
  T values[4];
#pragma unroll
  for (u32 i = 0; i < 4; i++) values[i] = first + i * SIZE < count ? load_fresh(partials + first + i * SIZE) : k.neutral();
  const T total = fold_halves(k, fold_tree<4>(k, values, count / SIZE), min(count / warps, WARP));
  return fold_warps<SIZE>(k, total, warps, threadIdx.x < WARP);
}

// Shares all segments among so many blocks of `SIZE`. `thread` numbers their threads in a way that keeps warps together.
// `partials` has room for each block, and `finished` has a zero for each segment that may get several.
template <u32 SIZE, class K, class T> DEVICE void reduce_segments(const K& k, u32 blocks, i64 thread, T* partials, u32* finished) {
  const Order order = order_of(k);
  const i64 segments = k.segments();
  // A segment goes to some lanes, to some warps of a block, or to some whole blocks.
  const u32 share = order.rows == 1 || segments < 1 ? 1 : min(order.rows, power_below(blocks * (SIZE / WARP) / u32(segments)));
  const u32 warps = min(share, SIZE / WARP), parts = min(share / warps, 4 * SIZE), group = order.lanes * warps;
  const u32 member = threadIdx.x & (group - 1), together = warps > 1 ? threadIdx.x : threadIdx.x % WARP;
  if (warps > 1) thread = blockIdx.x * SIZE + threadIdx.x;
#pragma unroll 1
  for (; thread - together < segments * parts * group; thread += i64(blocks) * SIZE) {
    const i64 piece = thread >> exponent_of(group), segment = piece >> exponent_of(parts);
    const u32 part = piece & (parts - 1), first = K::IS_FREE ? part * warps + member / WARP : member / WARP * parts + part;
    T total = fold_rows<1>(k, segment, segment < segments ? k.length() : 0, order, first, warps * parts);
    if (warps > 1) total = fold_warps<SIZE>(k, total, warps, member < WARP);
    if (parts > 1) {
      // The last block to finish combines the parts, and leaves the counter at zero for the next launch.
      bool is_last = false;
      if (member == 0) {
        partials[piece] = total;
        __threadfence();
        is_last = atomicInc(&finished[segment], parts - 1) == parts - 1;
        __threadfence();
      }
      if (!__syncthreads_or(is_last)) return;
      total = fold_partials<SIZE>(k, partials + segment * parts, parts);
    }
    if (segment < segments && member == 0) k.store(segment, 0, total);
  }
}

template <class K> DEVICE void run_reduce(const K& k) {
  reduce_segments<THREADS>(k, gridDim.x, own_thread(), (typename K::Tuple*)k.launch.workspace, k.launch.context->finished_parts);
}
