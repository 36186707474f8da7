// The ways of running a kernel's code. Apart from `run_block`, any grid computes the same.

constexpr u32 WARPS = THREADS / WARP;

// Tells the compiler that a number of 32 bits is small, so that it needs no sign and no test before a division.
DEVICE i64 widened(i64 point) { return point; }
DEVICE i64 widened(i32 point) {
  __builtin_assume(u32(point) < COMPACT_LIMIT);
  return u32(point);
}
template <class Point> DEVICE Point clamped(i64 count) { return count > 0 ? count : 0; }

// Each point starts the next once its own loads are under way, so that a thread waits for all of them at once.
template <int BATCH, class K, class Point> DEVICE void run_batch(const K& k, Room* rooms, Point point, Point step, Point count) {
  k.thread(widened(point), rooms, [&] {
    if constexpr (BATCH > 1)
      if (step < count - point) run_batch<BATCH - 1>(k, rooms, point + step, step, count);
  });
}

template <class K> DEVICE void run_threads(const K& k) {
  typedef typename K::Point Point;
  const Point first = Point(blockIdx.x) * blockDim.x + threadIdx.x, step = all_threads(), count = clamped<Point>(k.count());
  Room rooms[K::ROOMS + 1];
#pragma unroll 1
  for (Point point = first; point < count; point += K::BATCH * step) run_batch<K::BATCH>(k, rooms, point, step, count);
}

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

// Replaces the elements of arrays that the block shares by their prefixes, as many at a time as it has threads. Each
// warp scans its own with shuffles, and then takes what is before it from the last elements of the earlier warps.
// `depth` is how far back an element's segment reaches. It ends with a barrier, and tells all threads if any has failed.
template <class Index, bool SEGMENTED, class Load, class Store, class Combine>
DEVICE bool scan_in_block(i64 elements, i64 length, Load load, Store store, Combine combine) {
  typedef decltype(load(0)) T;
  const Index count = clamped<Index>(elements);
  const u32 lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  bool passed = true;
  auto join = [&](T left, T right) { return passed &= combine(left, right, left), left; };
  auto depth = [&](Index at) { return SEGMENTED ? at % Index(length) : at; };
  for (Index start = 0; start < count; start += blockDim.x) {
    const Index own = start + threadIdx.x, reach = own < count ? depth(own) : 0;
    T value = own < count ? load(own) : T();
    if (own - lane < count) {
#pragma unroll
      for (u32 distance = 1; distance < WARP; distance *= 2) {
        const T other = from_lane_below(value, distance);
        if (lane >= distance && reach >= distance) value = join(other, value);
      }
    }
    // The last round's result carries over into the first warp.
    if (start > 0 && warp == 0 && reach > lane) value = join(load(start - 1), value);
    if (own < count) store(own, value);
    if (count - start <= WARP) break;
    __syncthreads();

    const bool has_earlier = warp > 0 && own - lane < count;
    if (has_earlier) {
      const Index last = start + lane * WARP + WARP - 1, last_reach = lane < warp ? depth(last) : 0;
      T total = lane < warp ? load(last) : T();
      for (u32 distance = 1; distance < warp; distance *= 2) {
        const T other = from_lane_below(total, distance);
        if (lane >= distance && last_reach >= distance * WARP) total = join(other, total);
      }
      total = by_words(total, [&](u32 word, u32) { return __shfl_sync(WHOLE_WARP, word, warp - 1); });
      if (reach > lane) value = join(total, value);
    }
    __syncthreads();
    if (has_earlier && own < count) store(own, value);
    if (count - start > blockDim.x) __syncthreads();
  }
  return __syncthreads_and(passed);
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

// The same for groups that are part of a warp, or the whole of a block of `SIZE`, of which only the first `warps` count.
template <u32 SIZE, class K, class T> DEVICE T fold_group(const K& k, T value, u32 group, u32 warps = SIZE / WARP) {
  T* of_warps = shared_among_phases<T, SIZE / WARP>();
  value = group < WARP ? fold_lanes(k, value, group) : fold_warp(k, value);
  if (group <= WARP) return value;
  if (threadIdx.x % WARP == 0) of_warps[threadIdx.x / WARP] = value;
  __syncthreads();
  if (threadIdx.x < WARP) value = fold_warp(k, threadIdx.x < SIZE / WARP ? of_warps[threadIdx.x] : k.neutral(), warps);
  __syncthreads();
  return value;
}

// As `run_batch`, for the elements of a commutative reduction.
template <int BATCH, class K, class T, class Point> DEVICE void fold_batch(const K& k, T& total, i64 segment, Point position, Point step, Point end) {
  T value = k.neutral();
  k.element(segment, widened(position), segment * k.length() + widened(position), value, [&] {
    if constexpr (BATCH > 1)
      if (step < end - position) fold_batch<BATCH - 1>(k, total, segment, position + step, step, end);
  });
  total = combine(k, total, value);
}

// Combines every `step`th element from `first` up to `end` into `total`.
template <class K, class T> DEVICE T fold_elements(const K& k, T total, i64 segment, i64 first, i64 end, i64 step) {
  i64 start = segment * k.length(), position = first;
  if constexpr (K::OVERLAPS) {
#pragma unroll 1
    for (; position < end; position += K::BATCH * step) fold_batch<K::BATCH>(k, total, segment, position, step, end);
    return total;
  }
  if (K::BATCH > 1) {
    for (; position + (K::BATCH - 1) * step < end; position += K::BATCH * step) {
      T batch[K::BATCH];
#pragma unroll
      for (int i = 0; i < K::BATCH; i++) batch[i] = element(k, segment, position + i * step, start + position + i * step);
#pragma unroll
      for (int i = 0; i < K::BATCH; i++) total = combine(k, total, batch[i]);
    }
  }
#pragma unroll 1
  for (; position < end; position += step) total = combine(k, total, element(k, segment, position, start + position));
  return total;
}

// A group combines one of the equal parts of a segment in order, into its first thread.
template <u32 SIZE, class K> DEVICE typename K::Tuple fold_in_order(const K& k, i64 segment, bool exists, u32 part, u32 parts, u32 group) {
  typedef typename K::Tuple T;
  constexpr i64 RUN = 8;
  const u32 lane = threadIdx.x & (group - 1);
  const i64 share = (k.length() + parts - 1) / parts, begin = part * share;
  const i64 end = exists ? sc_smin(k.length(), begin + share) : 0;
  T total = k.neutral();
  for (i64 done = 0; done < share; done += group * RUN) {
    i64 first = begin + done + lane * RUN;
    T round = fold_group<SIZE>(k, fold_elements(k, k.neutral(), segment, first, sc_smin(end, first + RUN), 1), group);
    if (lane == 0) total = combine(k, total, round);
  }
  return total;
}

// A group of threads reduces one part of one segment. Only whole blocks share a segment.
template <u32 SIZE, class K, class T> DEVICE void reduce_piece(const K& k, i64 thread, u32 group, u32 parts, T* partials, u32* finished) {
  const u32 lane = threadIdx.x & (group - 1);
  const i64 piece = thread >> (__ffs(group) - 1);
  const i64 segment = parts == 1 ? piece : u32(piece) / parts;
  const bool exists = segment < k.segments();
  const u32 part = piece - segment * parts;

  T total = k.neutral();
  if (K::COMMUTATIVE) {
    total = fold_elements(k, total, segment, i64(part) * group + lane, exists ? k.length() : 0, i64(parts) * group);
    total = fold_group<SIZE>(k, total, group);
  } else {
    total = fold_in_order<SIZE>(k, segment, exists, part, parts, group);
  }

  if (parts > 1) {
    // The last block to finish combines the parts, and leaves the counter at zero for the next launch.
    bool is_last = false;
    partials += segment * parts;
    if (lane == 0) {
      partials[part] = total;
      __threadfence();
      is_last = atomicInc(&finished[segment], parts - 1) == parts - 1;
      __threadfence();
    }
    if (!__syncthreads_or(is_last)) return;
    const u32 run = (parts + SIZE - 1) / SIZE;
    total = k.neutral();
    for (u32 i = lane * run; i < parts && i < (lane + 1) * run; i++) total = combine(k, total, load_fresh(partials + i));
    total = fold_group<SIZE>(k, total, SIZE);
  }
  if (exists && lane == 0) k.store(segment, 0, total);
}

template <class K> DEVICE void run_reduce(const K& k) {
  const Launch& launch = k.launch;
  const i64 blocks = (k.segments() * launch.parts * launch.group + THREADS - 1) / THREADS;
  for (i64 block = blockIdx.x; block < blocks; block += gridDim.x)
    reduce_piece<THREADS>(k, block * THREADS + threadIdx.x, launch.group, launch.parts, (typename K::Tuple*)launch.workspace, launch.context->finished_parts);
}

// The total of a run of elements, since the last start of a segment if it has one.
template <class T> struct Run {
  T total;
  u32 restarts;
};

template <class K, class T> DEVICE Run<T> join(const K& k, Run<T> left, Run<T> right) {
  if (K::SEGMENTED && right.restarts) return right;
  return {combine(k, left.total, right.total), K::SEGMENTED ? left.restarts : 0};
}

template <class K, class T> DEVICE Run<T> run_from_below(Run<T> run, u32 distance) {
  return {from_lane_below(run.total, distance), K::SEGMENTED ? from_lane_below(run.restarts, distance) : 0};
}

// Gives each of a warp's first `lanes` threads the run up to and with its own.
template <class K, class T> DEVICE Run<T> scan_lanes(const K& k, Run<T> run, u32 lanes) {
  for (u32 distance = 1; distance < lanes; distance *= 2) {
    const Run<T> other = run_from_below<K>(run, distance);
    if (threadIdx.x % WARP >= distance) run = join(k, other, run);
  }
  return run;
}

// Decoupled look-back, run by a block's first warp: gives lane 0 the total of all tiles before this one.
//
// A tile publishes its own total as PARTIAL at once, and its prefix as COMPLETE when it knows it. The warp reads the
// states of the 32 tiles before it, waits until none after the nearest COMPLETE one is still unpublished, and folds
// those in order. With no COMPLETE one among them it goes on to the next 32. Every earlier tile is running or done and
// publishes without waiting, so this ends. A tile in which a segment starts is COMPLETE at once, since no later tile
// needs what came before it.
//
// The two totals have a place each, so that a reader never sees one half overwritten by the other, and a fence puts
// each before its state. A state holds the launch's id, so nothing need be cleared between launches.
template <class K, class T> DEVICE T look_back(const K& k, i64 tile, Run<T> own) {
  constexpr u64 PARTIAL = 1, COMPLETE = 2;
  volatile u64* states = k.launch.states;
  T* totals = (T*)k.launch.workspace;
  const u64 epoch = k.launch.id * 4;
  const u32 lane = threadIdx.x;
  auto publish = [&](u64 state, T total) {
    totals[2 * tile + (state == COMPLETE)] = total;
    __threadfence();
    states[tile] = epoch + state;
  };
  const bool is_complete = tile == 0 || own.restarts;
  if (lane == 0) publish(is_complete ? COMPLETE : PARTIAL, own.total);

  T before = k.neutral();
  for (i64 end = tile; end > 0; end -= WARP) {
    const i64 other = end - WARP + lane;
    u64 state;
    u32 first;
    do {
      state = other < 0 ? epoch + PARTIAL : states[other];
      const u32 complete = __ballot_sync(WHOLE_WARP, state == epoch + COMPLETE);
      first = complete ? WARP - 1 - __clz(complete) : 0;
    } while (__any_sync(WHOLE_WARP, lane >= first && state <= epoch));
    __threadfence();
    const bool counts = other >= 0 && lane >= first, ends = counts && state == epoch + COMPLETE;
    T window = fold_warp(k, counts ? load_fresh(totals + 2 * other + ends) : k.neutral());
    if (lane == 0) before = combine(k, window, before);
    if (__any_sync(WHOLE_WARP, ends)) break;
  }
  if (lane == 0 && !is_complete) publish(COMPLETE, combine(k, before, own.total));
  return before;
}

// One pass: elements are computed and stored with neighbouring threads on neighbouring points, and
// scanned in between with each thread on a run of its own.
template <class K> DEVICE void scan_block(const K& k, i64 tile, i64 tiles) {
  typedef typename K::Tuple T;
  __shared__ T staged[THREADS * K::ITEMS];
  __shared__ Run<T> of_warps[WARPS];
  __shared__ T before_tile;
  const u32 items = k.launch.group, lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const i64 length = k.length(), start = tile * THREADS * items;
  const u32 count = sc_smin(k.segments() * length - start, i64(THREADS * items));

  auto compute = [&](u32 slot) {
    const i64 point = start + slot, segment = K::SEGMENTED ? u64(point) / u64(length) : 0;
    return element(k, segment, point - segment * length, point);
  };
  u32 slot = threadIdx.x;
  if (K::BATCH > 1) {
    constexpr int BATCH = K::BATCH == 8 ? K::ITEMS : 3;
    for (; slot + (BATCH - 1) * THREADS < count; slot += BATCH * THREADS) {
      T batch[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; i++) batch[i] = compute(slot + i * THREADS);
#pragma unroll
      for (int i = 0; i < BATCH; i++) staged[slot + i * THREADS] = batch[i];
    }
  }
#pragma unroll 1
  for (; slot < count; slot += THREADS) staged[slot] = compute(slot);
  __syncthreads();

  const u32 first = threadIdx.x * items, end = min(first + items, count);
  const i64 first_position = K::SEGMENTED ? u64(start + first) % u64(length) : 0;
  // Goes through the thread's run, and with `stores` leaves each prefix in its place.
  auto scan_run = [&](Run<T> run, bool stores) {
    i64 position = first_position;
    for (u32 slot = first; slot < end; slot++) {
      run = join(k, run, {staged[slot], K::SEGMENTED && position == 0});
      if (stores) staged[slot] = run.total;
      if (K::SEGMENTED && ++position == length) position = 0;
    }
    return run;
  };
  const Run<T> nothing = {k.neutral(), 0};
  const Run<T> inclusive = scan_lanes(k, scan_run(nothing, false), WARP), before = run_from_below<K>(inclusive, 1);
  if (lane == WARP - 1) of_warps[warp] = inclusive;
  __syncthreads();

  // The first warp has none before it, and totals the tile instead.
  Run<T> earlier = nothing;
  for (u32 other = 0; other < (warp == 0 ? WARPS : warp); other++) earlier = join(k, earlier, of_warps[other]);
  if (warp == 0) {
    const T total = tiles > 1 ? look_back(k, tile, earlier) : k.neutral();
    if (lane == 0) before_tile = total;
    earlier = nothing;
  }
  __syncthreads();
  earlier = join(k, {before_tile, 0}, earlier);
  scan_run(lane == 0 ? earlier : join(k, earlier, before), true);
  __syncthreads();
  for (slot = threadIdx.x; slot < count; slot += THREADS) k.store(0, start + slot, staged[slot]);
}

// Tiles are handed out in order, so a block only ever waits for blocks that are running. Unless there
// is a block for each tile, every block draws one ticket too many. The last ticket of all leaves the
// counter at zero for the next launch.
template <class K> DEVICE void run_scan(const K& k) {
  __shared__ u32 ticket;
  const i64 tile_size = THREADS * k.launch.group, tiles = (k.segments() * k.length() + tile_size - 1) / tile_size;
  const bool one_each = gridDim.x == tiles;
  do {
    if (threadIdx.x == 0) ticket = tiles == 1 ? 0 : atomicInc(&k.launch.context->scan_ticket, (one_each ? tiles : tiles + gridDim.x) - 1);
    __syncthreads();
    const i64 tile = ticket;
    if (tile >= tiles) return;
    scan_block(k, tile, tiles);
  } while (!one_each);
}
