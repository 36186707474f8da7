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

template <class K> DEVICE void repeat_reduce(const K& k) {
  __syncthreads();
  const auto own = threadIdx.x < k.length() ? element(k, 0, threadIdx.x, threadIdx.x) : k.neutral();
  const auto total = fold_group<REGION_THREADS>(k, own, k.length() <= WARP ? WARP : REGION_THREADS);
  if (threadIdx.x == 0) k.store(0, 0, total);
  __syncthreads();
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

// How many of a warp's lanes hold one of so many partial results, as a power of two. Only a specialised build asks, since
// the others would pay more for the question than they could gain.
DEVICE u32 lanes_for(i64 results, u32 most) {
  u32 lanes = IS_SPECIALISED ? 1 : most;
#pragma unroll
  for (u32 step = 1; step < most; step *= 2) lanes *= lanes < most && lanes < results ? 2 : 1;
  return lanes;
}

// The warps of the team that have any of a reduction's elements are the first so many.
template <class K> DEVICE i64 busy_warps(const K& k) { return K::COMMUTATIVE ? (k.length() + WARP - 1) / WARP : team_threads(); }

// Leaves a partial result for each block of the team or, if that is one block, for each warp.
template <class K, class Post> PHASE void begin_reduce(const K k, Post post, bool backwards) {
  typedef typename K::Tuple T;
  constexpr u32 GROUP = TEAM == BLOCK ? WARP : REGION_THREADS;
  const u32 part = TEAM == BLOCK ? threadIdx.x / WARP : blockIdx.x, parts = team_threads() / GROUP;
  const u32 warps = lanes_for((busy_warps(k) + team_blocks() - 1) / team_blocks(), SMALL_TEAM);
  const T total = K::COMMUTATIVE ? fold_group<REGION_THREADS>(k, fold_own_points(k, backwards), GROUP, warps)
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
template <bool ORDERS_MEMORY, class K, class Post> DEVICE void finish_reduce(const K& k, Post post, bool& must_stop) {
  typedef typename K::Tuple T;
  // A word with its stamp takes two registers.
  constexpr u32 ROOM = (ORDERS_MEMORY ? 160 : 80) / (IS_WIDE ? 2 : 1), FITTING = ROOM / sizeof(T);
  constexpr u32 BATCH = TEAM != GRID || FITTING < 1 ? 1 : FITTING < 5 ? FITTING : 5;
  if (threadIdx.x >= WARP) return;
  __syncwarp();
  T total = k.neutral();
  if constexpr (TEAM == BLOCK) {
    if (threadIdx.x < SMALL_TEAM) total = ((const T*)post.words)[threadIdx.x];
  } else {
    // If the order is free, neighbouring lanes take neighbouring blocks. Otherwise each takes a run.
    const u32 run = TEAM == CLUSTER ? 1 : (team_blocks() + WARP - 1) / WARP, step = K::COMMUTATIVE ? WARP : 1;
    const u32 first = K::COMMUTATIVE ? threadIdx.x : threadIdx.x * run, end = min(first + run * step, team_blocks());
#pragma unroll 1
    for (u32 done = 0; done < run; done += BATCH) {
      T batch[BATCH];
#pragma unroll
      for (u32 i = 0; i < BATCH; i++) batch[i] = k.neutral();
      post.template receive<ORDERS_MEMORY>(batch, first + done * step, step, end, must_stop);
#pragma unroll
      for (u32 i = 0; i < BATCH; i++) total = combine(k, total, batch[i]);
    }
  }
  total = fold_warp(k, total, lanes_for(busy_warps(k), TEAM == GRID ? WARP : SMALL_TEAM));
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
