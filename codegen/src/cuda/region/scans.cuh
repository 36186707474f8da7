// How a region's team shares a scan. Apart from the last two functions, these are for operators that do not round.

// The last lane of each warp gives a run, and the warp gets that of all before it. `whole` gets that of the block.
// Each warp works these out for itself, which is quicker than meeting again.
template <class K, class T> DEVICE Run<T> scan_across_warps(const K& k, Run<T> own, Run<T>& whole) {
  Run<T>* of_warps = shared_among_phases<Run<T>, SMALL_TEAM>();
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  if (lane == WARP - 1) of_warps[warp] = own;
  __syncthreads();
  own = lane < SMALL_TEAM ? of_warps[lane] : empty_run(k);
  __syncthreads();
  own = scan_lanes(k, own, SMALL_TEAM);
  whole = run_from_lane<K>(own, SMALL_TEAM - 1);
  const Run<T> earlier = run_from_lane<K>(own, (warp + WARP - 1) % WARP);
  return warp == 0 ? empty_run(k) : earlier;
}

// The same for a run from each thread.
template <class K, class T> DEVICE Run<T> scan_across_block(const K& k, Run<T> own, Run<T>& whole) {
  own = scan_lanes(k, own, WARP);
  const Run<T> earlier = scan_across_warps(k, own, whole), before = run_from_below<K>(own, 1);
  return threadIdx.x % WARP == 0 ? earlier : join(k, earlier, before);
}

// Gives all threads the run of the `totals` before this block's. `whole` gets that of all.
template <class K, class T> DEVICE Run<T> before_block(const K& k, const Run<T>* totals, u32 blocks, Run<T>& whole) {
  if constexpr (TEAM == CLUSTER) {
    const u32 lane = threadIdx.x % WARP;
    const Run<T> own = scan_lanes(k, lane < blocks ? totals[lane] : empty_run(k), SMALL_TEAM);
    const Run<T> earlier = run_from_lane<K>(own, (blockIdx.x + WARP - 1) % WARP);
    whole = run_from_lane<K>(own, blocks - 1);
    return blockIdx.x == 0 ? empty_run(k) : earlier;
  }
  Run<T>& before = *shared_among_phases<Run<T>, 1>();
  const Run<T> earlier = scan_across_block(k, threadIdx.x < blocks ? totals[threadIdx.x] : empty_run(k), whole);
  if (threadIdx.x == blockIdx.x) before = earlier;
  __syncthreads();
  return before;
}

template <class K> DEVICE void repeat_scan(const K& k) {
  __syncthreads();
  Run<typename K::Tuple> whole, own = scan_lanes(k, threadIdx.x < k.length() ? run_at(k, threadIdx.x) : empty_run(k), WARP);
  if (k.length() > WARP) own = join(k, scan_across_warps(k, own, whole), own);
  if (threadIdx.x < k.length()) k.store(0, threadIdx.x, own.total);
  __syncthreads();
}

template <class K> constexpr int SCAN_ITEMS = K::BATCH > 1 && sizeof(typename K::Tuple) <= 32 ? 4 : 1;

// In each round, so many `threads` take a few elements each, and keep them in registers. `exchange` takes the block's
// total, replaces it by the team's, and joins what is before the block to its second operand. It may stop the scan.
template <class K, class Exchange> DEVICE bool scan_in_rounds(const K& k, i64 threads, Exchange exchange) {
  typedef Run<typename K::Tuple> R;
  constexpr int ITEMS = SCAN_ITEMS<K>;
  const i64 count = elements_of(k);
  int items = 1;
  while (items < ITEMS && items * threads < count) items++;

  R carry = empty_run(k);
  for (i64 start = 0; start < count; start += items * threads) {
    const i64 first = start + i64(blockIdx.x * REGION_THREADS + threadIdx.x) * items;
    const int own_count = sc_smax(sc_smin(count - first, i64(items)), 0ll);
    R own[ITEMS], whole, earlier = carry;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) own[i] = i < own_count ? run_at(k, first + i) : empty_run(k);
#pragma unroll
    for (int i = 1; i < ITEMS; i++) own[i] = i < own_count ? join(k, own[i - 1], own[i]) : own[i - 1];
    const R in_block = scan_across_block(k, own[ITEMS - 1], whole);
    if (!exchange(whole, earlier)) return false;
    earlier = join(k, earlier, in_block), carry = join(k, carry, whole);
#pragma unroll
    for (int i = 0; i < ITEMS; i++)
      if (i < own_count) k.store(0, first + i, join(k, earlier, own[i]).total);
  }
  return true;
}

// A long scan takes two passes instead, with one barrier between them. Each warp has a share of the elements, and
// computes them in both. The workspace has the total of each block, and then what is before each warp in its block.
DEVICE u32 sharing_blocks() { return min(team_blocks(), REGION_THREADS); }

// Goes through the warp's share with a lane for each element. `take` gets its run, its point, and whether it exists.
template <class K, class Take> DEVICE void for_share(const K& k, Take take) {
  constexpr int ITEMS = SCAN_ITEMS<K>, STEP = ITEMS * WARP;
  const i64 count = elements_of(k), steps = (count + STEP - 1) / STEP, warps = sharing_blocks() * SMALL_TEAM;
  const i64 share = (steps + warps - 1) / warps * STEP, begin = (blockIdx.x * SMALL_TEAM + threadIdx.x / WARP) * share;
  const i64 end = sc_smin(count, begin + share);
#pragma unroll 1
  for (i64 start = begin; start < end; start += STEP) {
    const i64 first = start + threadIdx.x % WARP;
    Run<typename K::Tuple> own[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; i++) own[i] = first + i * WARP < end ? run_at(k, first + i * WARP) : empty_run(k);
#pragma unroll
    for (int i = 0; i < ITEMS; i++) take(own[i], first + i * WARP, first + i * WARP < end);
  }
}

template <class K, class T> DEVICE void total_shares(const K& k, Run<T>* workspace) {
  constexpr bool IN_ANY_ORDER = K::IS_PLAIN && !K::SEGMENTED;
  if (blockIdx.x >= sharing_blocks()) return;
  Run<T> total = empty_run(k), whole;
  // Only the last lane's counts.
  for_share(k, [&](Run<T> own, i64, bool) { total = join(k, total, IN_ANY_ORDER ? own : scan_lanes(k, own, WARP)); });
  if (IN_ANY_ORDER) total = scan_lanes(k, total, WARP);
  const Run<T> before = scan_across_warps(k, total, whole);
  if (threadIdx.x % WARP == 0) workspace[sharing_blocks() + blockIdx.x * SMALL_TEAM + threadIdx.x / WARP] = before;
  if (threadIdx.x == 0) workspace[blockIdx.x] = whole;
}

template <class K, class T> DEVICE void scan_shares(const K& k, const Run<T>* workspace) {
  if (blockIdx.x >= sharing_blocks()) return;
  Run<T> whole, carry = before_block(k, workspace, sharing_blocks(), whole);
  carry = join(k, carry, workspace[sharing_blocks() + blockIdx.x * SMALL_TEAM + threadIdx.x / WARP]);
  for_share(k, [&](Run<T> own, i64 point, bool exists) {
    own = join(k, carry, scan_lanes(k, own, WARP));
    if (exists) k.store(0, point, own.total);
    carry = run_from_lane<K>(own, WARP - 1);
  });
}

// For a graph's scan whose elements cannot be computed twice.
template <class K> DEVICE void scan_alone(const K& k) {
  typedef Run<typename K::Tuple> R;
  if (blockIdx.x == 0) scan_in_rounds(k, REGION_THREADS, [](R&, R&) { return true; });
}

// What fits one round of one block needs no barrier.
template <bool HAS_PASSES, class K, class G> PHASE bool divide_scan(K k, G& grid, u32 offset, u32 bytes) {
  typedef Run<typename K::Tuple> R;
  auto area = [&] { return grid.template area<R>(offset, bytes, grid.all_meetings() % 2); };
  auto meet = [&] {
    const bool goes_on = grid.meet();
    k.launch.stop = stop_bit(grid.meetings);
    return goes_on;
  };
  if constexpr (HAS_PASSES) {
    if (elements_of(k) > team_threads()) {
      R* workspace = area();
      total_shares(k, workspace);
      if (!meet()) return false;
      scan_shares(k, workspace);
      return true;
    }
  }
  const bool is_alone = TEAM == BLOCK || (IS_DYNAMIC && team_blocks() == 1) || elements_of(k) <= SCAN_ITEMS<K> * REGION_THREADS;
  if (is_alone && blockIdx.x != 0) return true;
  return scan_in_rounds(k, is_alone ? REGION_THREADS : team_threads(), [&](R& whole, R& earlier) {
    if (is_alone) return true;
    R* totals = area();
    if (threadIdx.x == 0) totals[blockIdx.x] = whole;
    if (!meet()) return false;
    earlier = join(k, earlier, before_block(k, totals, team_blocks(), whole));
    return true;
  });
}

template <class K> DEVICE void repeat_ordered_scan(const K& k) {
  __syncthreads();
  scan_tile(k, {}, 0, 1, 1);
}

// The blocks take the tiles in turn. All run at once, so each can wait for the tiles before its own, and none gets more than
// two turns ahead of another. A ring of totals therefore does. A barrier stands between any two such scans.
template <class K> PHASE void divide_ordered_scan(const K k, u32 blocks, u32 meetings) {
  const TileTotals totals = {k.launch.context->tile_totals, meetings % (STAMPS - 1) + 1 << 2, TILE_RING};
  const u32 items = items_in_tile(k);
  const i64 tiles = (elements_of(k) + items * TILE_THREADS - 1) / (items * TILE_THREADS);
#pragma unroll 1
  for (i64 tile = blockIdx.x; blockIdx.x < blocks && tile < tiles; tile += blocks) scan_tile(k, totals, tile, tiles, items);
}
