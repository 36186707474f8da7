// A block for each point.

// With a block for each point. Around a loop, the compiler would keep all that the points have in common in registers.
template <class K> DEVICE void run_block(const K& k) { k.block(widened(i32(blockIdx.x))); }

template <class K> DEVICE void run_blocks(const K& k) {
  typedef typename K::Point Point;
  const Point count = clamped<Point>(k.count());
  for (Point block = blockIdx.x; block < count; block += gridDim.x) {
    const bool passed = k.block(widened(block));
    // What comes next reuses the shared memory.
    __syncthreads();
    if (!passed) return;
  }
}

// A block mostly has a thread for each point, so unrolling would only add a division to find the number of rounds.
template <class Point, class Work> DEVICE bool spread_as(i64 count, Work work) {
#pragma unroll 1
  for (Point index = threadIdx.x; index < clamped<Point>(count); index += blockDim.x)
    if (!work(widened(index))) return false;
  return true;
}

template <u32 COUNT, u32 SIZE, class Work> DEVICE bool spread(Work work) {
  __builtin_assume(threadIdx.x < SIZE);
#pragma unroll
  for (u32 start = 0; start < COUNT; start += SIZE)
    if (start + threadIdx.x < COUNT && !work(start + threadIdx.x)) return false;
  return true;
}

// Replaces some elements by their prefixes. Each row of 32 is scanned with shuffles. Then, 32 rows at a time, each takes what
// is before it from the last elements of the earlier rows. `depth` is how far back an element's segment reaches.
template <class Index, class Depth, class Load, class Store, class Join>
DEVICE void scan_rows(Index count, Depth depth, Load load, Store store, Join join) {
  typedef decltype(load(0)) T;
  const u32 lane = threadIdx.x % WARP;
#pragma unroll 1
  for (Index own = threadIdx.x; own - lane < count; own += blockDim.x) {
    const Index reach = own < count ? depth(own) : 0;
    T value = own < count ? load(own) : T();
#pragma unroll
    for (u32 distance = 1; distance < WARP; distance *= 2) {
      const T other = from_lane_below(value, distance);
      if (lane >= distance && reach >= distance) value = join(other, value);
    }
    if (own < count) store(own, value);
  }
#pragma unroll 1
  for (Index start = 0; count > WARP && start < count; start += WARP * WARP) {
    const u32 left = count - start < WARP * WARP ? count - start : WARP * WARP;
    __syncthreads();
    // Each lane gets the prefix of the element before one row.
    const Index last = start + lane * WARP - 1;
    const bool has_row = threadIdx.x - lane < left, exists = has_row && lane * WARP < left && (start > 0 || lane > 0);
    const Index last_reach = exists ? depth(last) : 0;
    T before = exists ? load(last) : T();
    for (u32 distance = 1; has_row && distance * WARP < left; distance *= 2) {
      const T other = from_lane_below(before, distance);
      if (lane >= distance && last_reach >= distance * WARP) before = join(other, before);
    }
    __syncthreads();
#pragma unroll 1
    for (u32 own = threadIdx.x; own - lane < left; own += blockDim.x) {
      const T total = from_lane_number(before, own / WARP);
      if (own < left && depth(start + own) > lane) store(start + own, join(total, load(start + own)));
    }
  }
}

// Scans arrays that the block shares, in an order that does not depend on the size of the block. It ends with a barrier, and
// tells all threads if any has failed.
//
// Shuffles apply the operator up to eleven times for each element. So in a long segment, a thread first scans a run of them by
// itself, and only the last of each run takes part. Its length is odd, which spreads the runs over the banks of shared memory.
template <class Index, bool SEGMENTED, class Load, class Store, class Combine>
DEVICE bool scan_in_block(i64 elements, i64 length, Load load, Store store, Combine combine) {
  typedef decltype(load(0)) T;
  constexpr u32 SHORT_RUN = 5, LONG_RUN = 9;
  const Index count = clamped<Index>(elements);
  const bool has_runs = length > 3 * WARP;
  const u32 run = !has_runs ? 1 : count <= SHORT_RUN * WARP ? SHORT_RUN : LONG_RUN;
  bool passed = true;
  auto join = [&](T left, T right) { return passed &= combine(left, right, left), left; };
  auto depth = [&](Index at) { return SEGMENTED ? at % Index(length) : at; };
#pragma unroll 1
  for (Index first = threadIdx.x * run; has_runs && first < count; first += blockDim.x * run) {
    Index reach = depth(first);
    T total = load(first);
#pragma unroll
    for (u32 i = 1; i < LONG_RUN; i++) {
      if (i == run || first + i >= count) break;
      reach = SEGMENTED && reach + 1 == Index(length) ? 0 : reach + 1;
      const T own = load(first + i);
      store(first + i, total = !SEGMENTED || reach > 0 ? join(total, own) : own);
    }
  }
  auto runs_in = [&](Index elements) { return run == 1 ? elements : run == SHORT_RUN ? elements / SHORT_RUN : elements / LONG_RUN; };
  auto last_of = [&](Index number) { return number * run + run - 1; };
  scan_rows(runs_in(count), [&](Index number) { return runs_in(depth(last_of(number))); }, [&](Index number) { return load(last_of(number)); },
            [&](Index number, T value) { store(last_of(number), value); }, join);
  if (has_runs) __syncthreads();
#pragma unroll 1
  for (Index own = threadIdx.x; has_runs && own < count; own += blockDim.x)
    if (const u32 at = own - runs_in(own) * run; at < run - 1 && depth(own) > at) store(own, join(load(own - at - 1), load(own)));
  return __syncthreads_and(passed);
}
