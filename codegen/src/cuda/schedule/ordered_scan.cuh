// Scans whose operator rounds. Their order follows from the number of elements alone, so that a launch, a graph and any
// team all give the same bits. A tile has a few rows of 32 elements for each warp of a block. What is before a tile comes
// from a tree with 32 branches at each level, and not from whichever earlier tile happens to be done.

constexpr u32 TILE_WARPS = TILE_THREADS / WARP;

// The rows of each warp. A short scan has one tile, and a longer one no more than the first level of the tree holds.
template <class K> DEVICE u32 items_in_tile(const K& k) {
  const i64 rows = (elements_of(k) + TILE_THREADS - 1) / TILE_THREADS;
  return sc_smax(sc_smin(sc_smax(sc_smin(rows, 4ll), (rows + WARP - 1) / WARP), i64(K::ITEMS)), 1ll);
}

// Where the tree is published: a power of two of `slots` for the tiles, and then those of each further level.
struct TileTotals {
  volatile u64* words;
  // What marks a slot as filled by this scan. Its second bit changes each time round.
  u32 stamp;
  u32 slots;
  // Whether a segment starts in every tile, so that the tree would only give the total of the one before.
  bool is_flat;
};

// Gives a block's first warp the run of all tiles before its own, if there are any. The last tile of a branch publishes its
// total, as soon as it has those of the others. So no tile waits for more than one step at each level.
template <class K, class T> DEVICE Run<T> before_tile(const K& k, TileTotals totals, u32 index, Run<T> own) {
  const u32 lane = threadIdx.x;
  Run<T> before = own;
  auto slot = [&](u32 branch) { return totals.words + (branch & (totals.slots - 1)) * SLOT_WORDS<T>; };
  auto stamp = [&](u32 branch) { return branch & totals.slots ? totals.stamp ^ 2 : totals.stamp; };
  for (bool is_last = true, has_any = false;; index /= WARP) {
    if (is_last && lane == 0) publish_run(slot(index), stamp(index), own);
    if (index == 0) return before;
    if (totals.is_flat) return await_run<T>(slot(index - 1), totals.stamp);
    const u32 earlier = index % WARP, other = index - earlier + lane;
    if (earlier > 0) {
      const Run<T> given = lane < earlier ? await_run<T>(slot(other), stamp(other)) : lane == earlier && is_last ? own : empty_run(k);
      const Run<T> run = scan_lanes(k, given, WARP);
      const Run<T> part = run_from_lane<K>(run, earlier - 1);
      before = has_any ? join(k, part, before) : part, has_any = true;
      own = run_from_lane<K>(run, WARP - 1);
    }
    is_last &= earlier == WARP - 1;
    totals.words += totals.slots * SLOT_WORDS<T>, totals.slots = max(totals.slots / WARP, LEAST_TILE_SLOTS);
  }
}

// As `run_batch`, for a lane's elements.
template <int INDEX = 0, class K, class T> DEVICE void start_runs(const K& k, Run<T>* runs, i64 point, i64 end) {
  const i64 segment = K::SEGMENTED ? u64(point) / u64(k.length()) : 0, position = point - segment * k.length();
  auto next = [&] {
    if constexpr (INDEX + 1 < K::ITEMS)
      if (point + WARP < end) start_runs<INDEX + 1>(k, runs, point + WARP, end);
  };
  runs[INDEX].restarts = K::SEGMENTED && position == 0;
  k.element(segment, position, point, runs[INDEX].total, next);
  if constexpr (!K::OVERLAPS) next();
}

// The neutral element only pads the end, since combining with it may change a bit. It ends with a barrier.
template <class K> DEVICE void scan_tile(const K& k, TileTotals totals, i64 tile, i64 tiles, u32 items) {
  typedef Run<typename K::Tuple> R;
  R* of_warps = shared_among_phases<R, TILE_WARPS>();
  R& before = *shared_among_phases<R, 1>();
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const i64 start = (tile * TILE_WARPS + warp) * items * WARP, end = sc_smin(elements_of(k), start + items * WARP);
  R own[K::ITEMS];
#pragma unroll
  for (int i = 0; i < K::ITEMS; i++) own[i] = empty_run(k);
  if (start + lane < end) start_runs(k, own, start + lane, end);
  R last = own[0];
#pragma unroll
  for (int i = 0; i < K::ITEMS; i++)
    if (i < items) own[i] = scan_lanes(k, own[i], WARP);
#pragma unroll
  for (int i = 0; i < K::ITEMS; i++)
    if (i < items) last = own[i] = i == 0 ? own[0] : join(k, run_from_lane<K>(last, WARP - 1), own[i]);
  if (lane == WARP - 1) of_warps[warp] = last;
  __syncthreads();

  const R across = scan_lanes(k, lane < TILE_WARPS ? of_warps[lane] : empty_run(k), TILE_WARPS);
  R earlier = run_from_lane<K>(across, (warp + WARP - 1) % WARP);
  if (tiles > 1) {
    if (warp == 0) {
      const R total = before_tile(k, totals, tile, run_from_lane<K>(across, TILE_WARPS - 1));
      if (lane == 0) before = total;
    }
    __syncthreads();
    if (tile > 0) earlier = warp == 0 ? before : join(k, before, earlier);
  }
#pragma unroll
  for (int i = 0; i < K::ITEMS; i++)
    if (const i64 point = start + i * WARP + lane; point < end) k.store(0, point, (tile > 0 || warp > 0 ? join(k, earlier, own[i]) : own[i]).total);
  __syncthreads();
}

template <class K> DEVICE void run_ordered_scan(const K& k) {
  const u32 items = items_in_tile(k);
  for_tiles(k, items * TILE_THREADS, [&](i64 tile, i64 tiles) {
    const bool is_flat = K::SEGMENTED && k.length() <= items * TILE_THREADS;
    const TileTotals totals = {k.launch.states, stamp_of(k.launch), max(power_above(tiles), LEAST_TILE_SLOTS), is_flat};
    scan_tile(k, totals, tile, tiles, items);
  });
}
