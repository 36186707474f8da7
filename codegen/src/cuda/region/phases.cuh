// How a region's team shares the points of each kind of phase.

// Calls `batch` with the first point of each of the thread's batches. A thread has the same points in either direction.
template <int BATCH, class Point, class Batch> DEVICE void for_batches(Point count, bool backwards, Batch batch) {
  Point point = team_thread(), step = BATCH * team_threads();
  if (backwards && point < count) point += (count - 1 - point) / step * step, step = -step;
#pragma unroll 1
  for (; as_unsigned(point) < as_unsigned(count); point += step) batch(point);
}

// A phase that counts in 32 bits touches an element for each point, so a point past the limit would have failed.
template <class Point> DEVICE Point counted(i64 count) { return clamped<Point>(sizeof(Point) == 4 ? sc_smin(count, i64(COMPACT_LIMIT)) : count); }

template <class K> PHASE void divide_threads(const K k, bool backwards = false) {
  typedef typename K::Point Point;
  const Point count = counted<Point>(k.count());
  Room rooms[K::ROOMS + 1];
  for_batches<K::BATCH>(count, backwards, [&](Point point) { run_batch<K::BATCH>(k, rooms, point, Point(team_threads()), count); });
}

template <class K> PHASE void divide_blocks(const K k) { run_blocks(k); }

// The last block to end a phase empties the heap. A barrier stands before the next phase that uses it.
DEVICE void leave_heap(Context* context) {
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence();
  if (atomicAdd(&context->heap_leavers, 1ull) + 1 == gridDim.x) atomicExch(&context->heap_used, 0ull), atomicExch(&context->heap_leavers, 0ull);
}

template <class K> DEVICE bool repeat_threads(const K& k) {
  __syncthreads();
  return __syncthreads_and(threadIdx.x >= k.count() || k.thread(threadIdx.x, nullptr, [] {}));
}

// The total of the thread's own points, in any order.
template <class K> DEVICE typename K::Tuple fold_own_points(const K& k, bool backwards) {
  typedef typename K::Point Point;
  typename K::Tuple total = k.neutral();
  if constexpr (K::OVERLAPS) {
    const Point count = counted<Point>(k.count());
    for_batches<K::BATCH>(count, backwards, [&](Point point) { fold_batch<K::BATCH>(k, total, 0, point, Point(team_threads()), count); });
    return total;
  }
  return fold_elements(k, total, 0, team_thread(), k.length(), team_threads());
}

// Leaves a partial result for each block of the team or, if that is one block, for each warp.
template <class K> PHASE void begin_reduce(const K k, Post post, bool backwards) {
  typedef typename K::Tuple T;
  constexpr u32 GROUP = TEAM == BLOCK ? WARP : REGION_THREADS;
  const u32 part = TEAM == BLOCK ? threadIdx.x / WARP : blockIdx.x, parts = team_threads() / GROUP;
  const T total = K::COMMUTATIVE ? fold_group<REGION_THREADS>(k, fold_own_points(k, backwards), GROUP)
                                 : fold_in_order<REGION_THREADS>(k, 0, true, part, parts, GROUP);
  // With no elements, nothing has waited for the failures of earlier phases yet.
  if (TEAM != BLOCK && !K::COMMUTATIVE) __syncthreads();
  if constexpr (TEAM != BLOCK) {
    if (threadIdx.x < WARP) post.send(total);
  } else if (threadIdx.x % WARP == 0) {
    ((T*)post.words)[part] = total;
  }
}

// Every block combines the partial results for itself. One warp is quicker than all, which would have to meet twice more.
template <bool ORDERS_MEMORY, class K> DEVICE void finish_reduce(const K& k, Post post, bool& must_stop) {
  typedef typename K::Tuple T;
  // A word with its stamp takes two registers.
  constexpr u32 ROOM = (ORDERS_MEMORY ? 160 : 80) / (ALTERNATES ? 2 : 1), FITTING = ROOM / sizeof(T);
  constexpr u32 BATCH = TEAM != GRID || FITTING < 1 ? 1 : FITTING < 5 ? FITTING : 5;
  if (threadIdx.x >= WARP) return;
  __syncwarp();
  T total = k.neutral();
  if constexpr (TEAM == BLOCK) {
    if (threadIdx.x < SMALL_TEAM) total = ((const T*)post.words)[threadIdx.x];
  } else {
    // If the order is free, neighbouring lanes take neighbouring blocks. Otherwise each takes a run.
    const u32 run = TEAM == CLUSTER ? 1 : (gridDim.x + WARP - 1) / WARP, step = K::COMMUTATIVE ? WARP : 1;
    const u32 first = K::COMMUTATIVE ? threadIdx.x : threadIdx.x * run, end = min(first + run * step, gridDim.x);
#pragma unroll 1
    for (u32 done = 0; done < run; done += BATCH) {
      T batch[BATCH];
#pragma unroll
      for (u32 i = 0; i < BATCH; i++) batch[i] = k.neutral();
      post.receive<ORDERS_MEMORY && TEAM == GRID>(batch, first + done * step, step, end, must_stop);
#pragma unroll
      for (u32 i = 0; i < BATCH; i++) total = combine(k, total, batch[i]);
    }
  }
  total = fold_lanes(k, total, TEAM == GRID ? WARP : SMALL_TEAM);
  if (threadIdx.x == 0) k.store(0, 0, total);
}

template <class K> PHASE void divide_reduce(const K k, typename K::Tuple* partials, u32* finished) {
  const i64 segments = k.segments(), length = k.length();
  // With threads to spare, a lane for each element; otherwise several, to amortise the shuffles.
  u32 group = 1, parts = 1;
  while (group < WARP && group < length && (2 * group * segments <= team_threads() || 8 * group < length)) group *= 2;
  if (0 < segments && segments <= team_blocks() && length > 8 * WARP) {
    group = REGION_THREADS;
    if (length > 4 * REGION_THREADS) parts = sc_smin(i64(team_blocks() / u32(segments)), length / REGION_THREADS);
  }
  const i64 first = group <= WARP ? team_thread() : blockIdx.x * REGION_THREADS + threadIdx.x;
  for (i64 thread = first; thread - threadIdx.x % WARP < segments * parts * group; thread += team_threads())
    reduce_piece<REGION_THREADS>(k, thread, group, parts, partials, finished);
}

// Each thread gives a run, and gets that of all before it in its block. `whole` gets that of the block.
template <class K, class T> DEVICE Run<T> scan_across_block(const K& k, Run<T> own, Run<T>& whole) {
  constexpr u32 COUNT = REGION_THREADS / WARP;
  Run<T>* of_warps = shared_among_phases<Run<T>, COUNT>();
  const Run<T> nothing = {k.neutral(), 0};
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  own = scan_lanes(k, own, WARP);
  if (lane == WARP - 1) of_warps[warp] = own;
  __syncthreads();
  if (warp == 0) {
    const Run<T> up_to_warp = scan_lanes(k, lane < COUNT ? of_warps[lane] : nothing, COUNT);
    if (lane < COUNT) of_warps[lane] = up_to_warp;
  }
  __syncthreads();
  const Run<T> earlier = warp == 0 ? nothing : of_warps[warp - 1], before = run_from_below<K>(own, 1);
  whole = of_warps[COUNT - 1];
  __syncthreads();
  return lane == 0 ? earlier : join(k, earlier, before);
}

// Elements stay in registers while the blocks exchange their totals. What fits one block needs no barrier.
template <class K, class G> PHASE bool divide_scan(K k, G& grid, u32 offset, u32 bytes) {
  typedef typename K::Tuple T;
  constexpr int ITEMS = K::BATCH > 1 && sizeof(T) <= 32 ? 4 : 1;
  Run<T>& before_block = *shared_among_phases<Run<T>, 1>();
  const i64 length = k.length(), count = k.segments() > 0 && length > 0 ? k.segments() * length : 0;
  const bool is_alone = TEAM == BLOCK || count <= ITEMS * REGION_THREADS;
  if (is_alone && blockIdx.x != 0) return true;
  const i64 threads = is_alone ? REGION_THREADS : team_threads();
  int items = 1;
  while (items < ITEMS && items * threads < count) items++;

  const Run<T> nothing = {k.neutral(), 0};
  Run<T> carry = nothing;
  for (i64 start = 0; start < count; start += items * threads) {
    const i64 first = start + i64(blockIdx.x * REGION_THREADS + threadIdx.x) * items;
    Run<T> own[ITEMS], whole;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
      const i64 point = first + i, segment = K::SEGMENTED ? u64(point) / u64(length) : 0, position = point - segment * length;
      own[i] = nothing;
      if (i < items && point < count) own[i] = {element(k, segment, position, point), K::SEGMENTED && position == 0};
    }
#pragma unroll
    for (int i = 1; i < ITEMS; i++) own[i] = i < items && first + i < count ? join(k, own[i - 1], own[i]) : own[i - 1];
    Run<T> before = scan_across_block(k, own[ITEMS - 1], whole);
    if (!is_alone) {
      Run<T>* totals = grid.template area<Run<T>>(offset, bytes, grid.all_meetings() % 2);
      if (threadIdx.x == 0) totals[blockIdx.x] = whole;
      if (!grid.meet()) return false;
      k.launch.stop = stop_bit(grid.meetings);
      const Run<T> earlier = scan_across_block(k, threadIdx.x < team_blocks() ? totals[threadIdx.x] : nothing, whole);
      if (threadIdx.x == blockIdx.x) before_block = join(k, carry, earlier);
      __syncthreads();
      before = join(k, before_block, before);
    } else if (TEAM == BLOCK && start > 0) {
      before = join(k, carry, before);
    }
    carry = join(k, carry, whole);
#pragma unroll
    for (int i = 0; i < ITEMS; i++)
      if (i < items && first + i < count) k.store(0, first + i, join(k, before, own[i]).total);
  }
  return true;
}
