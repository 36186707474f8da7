// Scans whose operator does not round, so that any order gives the same.

constexpr u32 WARPS = THREADS / WARP;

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
  const u32 lane = threadIdx.x % WARP, starts = K::SEGMENTED ? __ballot_sync(WHOLE_WARP, run.restarts) << (WARP - 1 - lane) : 0;
  const u32 reach = starts ? __clz(starts) : lane;
  for (u32 distance = 1; distance < lanes; distance *= 2) {
    const T other = from_lane_below(run.total, distance);
    if (reach >= distance) run.total = combine(k, other, run.total);
  }
  return {run.total, starts != 0};
}

template <class K> DEVICE i64 elements_of(const K& k) { return k.segments() > 0 && k.length() > 0 ? k.segments() * k.length() : 0; }
template <class K> DEVICE Run<typename K::Tuple> empty_run(const K& k) { return {k.neutral(), 0}; }

template <class K> DEVICE Run<typename K::Tuple> run_at(const K& k, i64 point) {
  const i64 segment = K::SEGMENTED ? u64(point) / u64(k.length()) : 0, position = point - segment * k.length();
  return {element(k, segment, position, point), K::SEGMENTED && position == 0};
}

template <class K, class T> DEVICE Run<T> run_from_lane(Run<T> run, u32 lane) {
  return {from_lane_number(run.total, lane), K::SEGMENTED ? from_lane_number(run.restarts, lane) : 0};
}

// Tiles tell each other their runs through slots. Each word of a total is published together with a stamp and the run's flag, so
// no fence is needed, and a slot need not be cleared before a scan with another stamp. That is even, and never zero.
template <class T> constexpr u32 SLOT_WORDS = sizeof(T) / 4;

DEVICE u32 stamp_of(const Launch& launch) { return 1u << 31 | u32(launch.id % STAMPS) << 1; }

template <class T> DEVICE void publish_run(volatile u64* slot, u32 stamp, Run<T> run) {
  by_words(run.total, [&](u32 word, u32 i) { return slot[i] = u64(stamp | run.restarts) << 32 | word, word; });
}

template <class T> DEVICE Run<T> await_run(const volatile u64* slot, u32 stamp) {
  for (;;) {
    bool is_whole = true;
    u32 state;
    const T total = by_words(T(), [&](u32, u32 i) {
      const u64 word = slot[i];
      if (i == 0) state = word >> 32;
      return is_whole &= word >> 32 == state, u32(word);
    });
    if (is_whole && (state & ~1u) == stamp) return {total, state & 1};
  }
}

// Decoupled look-back, run by a block's first warp: gives lane 0 the total of the tiles from `oldest` up to this one.
//
// A tile publishes its own total at once, and its prefix when it knows it. Nothing before a prefix is of use to a later tile, so it
// counts as a restart. Each lane waits for one of the 32 tiles before, and those from the nearest restart on are folded in order. With
// none among them it goes on to the next 32. Every earlier tile is running or done and publishes without waiting, so this ends.
template <class K, class T> DEVICE T look_back(const K& k, i64 oldest, i64 tile, Run<T> own) {
  auto slot = [&](i64 tile) { return k.launch.states + tile * SLOT_WORDS<T>; };
  const u32 lane = threadIdx.x, stamp = stamp_of(k.launch);
  own.restarts |= tile == oldest;
  if (lane == 0) publish_run(slot(tile), stamp, own);

  T before = k.neutral();
  for (i64 end = tile; end > oldest; end -= WARP) {
    const i64 other = end - WARP + lane;
    const Run<T> run = other < oldest ? empty_run(k) : await_run<T>(slot(other), stamp);
    const u32 restarts = __ballot_sync(WHOLE_WARP, run.restarts);
    const T total = fold_warp(k, restarts >> lane > 1 ? k.neutral() : run.total);
    if (lane == 0) before = combine(k, total, before);
    if (restarts) break;
  }
  if (lane == 0 && !own.restarts) publish_run<T>(slot(tile), stamp, {combine(k, before, own.total), true});
  return before;
}

// Computes a thread's elements of a tile from `slot` on, as long as it has a whole batch, whose loads then overlap.
template <int BATCH, class T, class Compute> DEVICE void stage_batches(T* staged, u32& slot, u32 count, Compute compute) {
#pragma unroll 1
  for (; slot + (BATCH - 1) * THREADS < count; slot += BATCH * THREADS) {
    T batch[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++) batch[i] = compute(slot + i * THREADS);
#pragma unroll
    for (int i = 0; i < BATCH; i++) staged[slot + i * THREADS] = batch[i];
  }
}

// One pass: elements are computed and stored with neighbouring threads on neighbouring points, and
// scanned in between with each thread on a run of its own.
template <class K> DEVICE void scan_block(const K& k, i64 tile, i64 tiles) {
  typedef typename K::Tuple T;
  __shared__ T staged[THREADS * K::ITEMS];
  __shared__ Run<T> of_warps[WARPS];
  __shared__ T before_tile;
  const u32 items = k.launch.items, lane = threadIdx.x % WARP, warp = threadIdx.x / WARP;
  const i64 length = k.length(), start = tile * THREADS * items;
  const u32 count = sc_smin(k.segments() * length - start, i64(THREADS * items));

  auto compute = [&](u32 slot) {
    const i64 point = start + slot, segment = K::SEGMENTED ? u64(point) / u64(length) : 0;
    return element(k, segment, point - segment * length, point);
  };
  u32 slot = threadIdx.x;
  if constexpr (K::BATCH == 8 && K::ITEMS > K::USUAL_ITEMS) stage_batches<K::ITEMS>(staged, slot, count, compute);
  if constexpr (K::BATCH > 1) stage_batches<K::BATCH == 8 ? K::USUAL_ITEMS : 3>(staged, slot, count, compute);
  stage_batches<1>(staged, slot, count, compute);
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
    const i64 oldest = K::SEGMENTED ? (start - u64(start) % u64(length)) / (THREADS * items) : 0;
    const T total = tiles > 1 ? look_back(k, oldest, tile, earlier) : k.neutral();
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
template <class K, class Scan> DEVICE void for_tiles(const K& k, i64 tile_size, Scan scan) {
  __shared__ u32 ticket;
  const i64 tiles = (elements_of(k) + tile_size - 1) / tile_size;
  const bool one_each = gridDim.x == tiles;
  do {
    if (threadIdx.x == 0) ticket = one_each && tiles == 1 ? 0 : atomicInc(&k.launch.context->scan_ticket, (one_each ? tiles : tiles + gridDim.x) - 1);
    __syncthreads();
    const i64 tile = ticket;
    if (tile >= tiles) return;
    scan(tile, tiles);
  } while (!one_each);
}

template <class K> DEVICE void run_scan(const K& k) {
  for_tiles(k, THREADS * k.launch.items, [&](i64 tile, i64 tiles) { scan_block(k, tile, tiles); });
}
