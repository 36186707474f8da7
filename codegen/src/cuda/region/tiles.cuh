// Several sweeps between two meetings. A block takes a tile with its halo, and each thread keeps a few cells in a row of each
// field in its registers. Only what others read passes through shared memory.
//
// A tiling `G` has the constants of its `Tiling` in the plan.

struct Axis {
  i32 extent, side, halo, tiles;
  bool wraps;
};

// It stands in for `launch.fail` on a tile.
template <class... Values> DEVICE bool unreported(Values...) { return false; }

template <class G> DEVICE i32 stride_of(int axis, i32 Axis::*size) {
  return (axis < 1 ? G::axis(1).*size : 1) * (axis < 2 ? G::axis(2).*size : 1);
}

// A tile's place among those along an axis, and its first cell there. The last ends with the array, unless that wraps.
template <class G> DEVICE i32 place_of(u32 tile, int axis) { return tile / u32(stride_of<G>(axis, &Axis::tiles)) % u32(G::axis(axis).tiles); }
DEVICE i32 start_of(Axis own, i32 place) {
  const i32 start = place * (own.side - 2 * own.halo);
  return own.wraps ? start - own.halo : sc_smax(sc_smin(start, own.extent - own.side), 0);
}

template <class G> DEVICE bool is_interior(u32 tile) {
  bool is_clear = true;
#pragma unroll
  for (int axis = 0; axis < 3; axis++) {
    const Axis own = G::axis(axis);
    const i32 start = start_of(own, place_of<G>(tile, axis));
    is_clear &= own.extent <= 2 * G::MARGIN + 1 || (start >= G::MARGIN && start + own.side <= own.extent - G::MARGIN);
  }
  return is_clear;
}

// One thread's part of a tile.
template <class G, bool IS_INTERIOR> struct Strip {
  static constexpr int ROWS = G::ROWS;
  // The coordinates of its first cell, and that cell's place in the tile.
  i32 first[3]{}, at = 0;
  // A bit for each of its cells that this tile answers for. Every cell of the array has one such tile.
  u32 owned = (1 << ROWS) - 1;
  // A bit for each that is in a margin, if the tiling mends those.
  u32 margins = 0;

  static DEVICE bool exists() { return G::CELLS == ROWS * REGION_THREADS || threadIdx.x < G::CELLS / ROWS; }

  DEVICE Strip() {}
  DEVICE Strip(u32 tile) {
    u32 thread = exists() ? threadIdx.x : 0;
#pragma unroll
    for (int axis = 2; axis >= 0; axis--) {
      const Axis own = G::axis(axis);
      const u32 rows = axis == G::ALONG ? ROWS : 1, across = own.side / rows;
      const i32 place = place_of<G>(tile, axis), step = own.side - 2 * own.halo, skipped = own.wraps ? 0 : own.halo;
      const i32 begin = place == 0 ? 0 : place * step + skipped, end = place + 1 == own.tiles ? own.extent : (place + 1) * step + skipped;
      first[axis] = start_of(own, place) + thread % across * rows;
      at += thread % across * rows * stride_of<G>(axis, &Axis::side), thread /= across;
#pragma unroll
      for (int row = 0; row < ROWS; row++) {
        if (u32(first[axis] + (axis == G::ALONG ? row : 0) - begin) >= u32(end - begin)) owned &= ~(1 << row);
        if (G::MENDS && coordinate(axis, row) != inwards().coordinate(axis, row)) margins |= 1 << row;
      }
    }
    if (!exists()) owned = 0;
  }

  // The same, but each cell in a margin stands for the nearest that is not.
  DEVICE Strip<G, true> inwards() const {
    Strip<G, true> other;
    other.first[0] = first[0], other.first[1] = first[1], other.first[2] = first[2], other.at = at, other.owned = owned, other.margins = margins;
    return other;
  }

  DEVICE bool owns(int row) const { return owned >> row & 1; }

  // A cell past the end of the array stands for the last, and no other reads it.
  DEVICE i32 coordinate(int axis, int row) const {
    const Axis own = G::axis(axis);
    const i32 raw = first[axis] + (axis == G::ALONG ? row : 0);
    const i32 real = own.wraps ? u32(raw + own.side * own.extent) % u32(own.extent) : own.side > own.extent ? sc_smin(raw, own.extent - 1) : raw;
    if (!IS_INTERIOR || own.extent <= 2 * G::MARGIN + 1) return real;
    return G::MENDS ? sc_smin(sc_smax(real, i32(G::MARGIN)), own.extent - G::MARGIN - 1) : raw;
  }

  DEVICE i64 point(int row) const {
    return widened((coordinate(0, row) * G::axis(1).extent + coordinate(1, row)) * G::axis(2).extent + coordinate(2, row));
  }

  // A cell's place in a plane. There are two sets of planes, which the stages take in `turn`.
  template <class T> DEVICE T* in_plane(int plane, u32 turn, int row) const {
    return (T*)(shared_memory + (turn * G::PLANES + plane) * G::PLANE_BYTES) + (G::PAD + at + row * stride_of<G>(G::ALONG, &Axis::side));
  }

  template <class T> DEVICE void load(T* field, const T* array) const {
#pragma unroll
    for (int row = 0; row < ROWS; row++) field[row] = array[point(row)];
  }

  template <class T> DEVICE void store(T* array, const T* field) const {
#pragma unroll
    for (int row = 0; row < ROWS; row++)
      if (owns(row)) array[point(row)] = field[row];
  }

  template <class T> DEVICE void copy(T* to, const T* field) const {
#pragma unroll
    for (int row = 0; row < ROWS; row++) to[row] = field[row];
  }

  template <class T> DEVICE void publish(int plane, u32 turn, const T* field) const {
#pragma unroll
    for (int row = 0; row < ROWS; row++)
      if (exists()) *in_plane<T>(plane, turn, row) = field[row];
  }
};

// What a stage's code reads and writes the fields through.
template <class G, bool IS_INTERIOR> struct Cell {
  // A cell that is being mended is by itself.
  static constexpr int IS_MENDED = G::MENDS && !IS_INTERIOR, ROWS = IS_MENDED ? 1 : G::ROWS;
  Strip<G, IS_INTERIOR> strip;
  int row, sweep;
  u32 turn;
  mutable bool is_doubtful;

  // The card's own steps, which round correctly while nothing underflows or overflows. Its test of that is a branch for each
  // division, which also takes a dividend of zero the long way round.
  DEVICE f32 divide(f32 a, f32 b) const {
    const f32 rough = rough_reciprocal(b), reciprocal = fmaf(rough, fmaf(-b, rough, 1), rough), first = a * reciprocal;
    is_doubtful |= !((fabsf(b) > 0x1p-40f) & (fabsf(b) < 0x1p40f) & (fabsf(a) < 0x1p80f) & ((fabsf(a) > 0x1p-80f) | (a == 0)));
    return copysignf(fmaf(reciprocal, fmaf(-b, first, a), first), first);
  }

  template <class T> DEVICE T& own(T* field, i64) const { return field[row]; }

  template <int PLANE, int Z, int Y, int X, class T> DEVICE T near(const T* field, i64) const {
    constexpr int STEP = G::ALONG == 0 ? Z : G::ALONG == 1 ? Y : X;
    if (!IS_MENDED && !!Z + !!Y + !!X == !!STEP && u32(row + STEP) < ROWS) return field[row + STEP];
    return strip.template in_plane<T>(PLANE, turn, row)[(Z * G::axis(1).side + Y) * G::axis(2).side + X];
  }

  // For a load that takes another way from some cells at an edge.
  template <int PLANE, class T> DEVICE T found(const T*, u32 position) const {
    i32 distance = 0;
#pragma unroll
    for (int axis = 2; axis >= 0; axis--) {
      const Axis own = G::axis(axis);
      i32 step = (axis > 0 ? position % own.extent : position) - strip.coordinate(axis, row);
      if (own.wraps) step += 2 * step > own.extent ? -own.extent : 2 * step < -own.extent ? own.extent : 0;
      distance += step * stride_of<G>(axis, &Axis::side), position /= own.extent;
    }
    return strip.template in_plane<T>(PLANE, turn, row)[distance];
  }

  template <class T> DEVICE void term(T* terms, i64 point, T value) const {
    if (strip.owns(row) && !is_doubtful) terms[sweep * G::POINTS + i32(point)] = value;
  }
};

// The outermost cells of a tile read the pads of the planes. Any ordinary number will do there, but others make divisions slow.
template <class G> DEVICE void begin_tiles() {
  __syncthreads();
  for (u32 i = 4 * threadIdx.x; i < 2 * G::PLANES * G::PLANE_BYTES; i += 4 * REGION_THREADS) *(u32*)(shared_memory + i) = 0x3f3f3f3f;
  __syncthreads();
}

// Gives a bit for each cell that is doubtful, or in which a check has failed. `run` takes the cell's point.
template <class K, class S, class Run> DEVICE u32 each_cell(K& k, const S& strip, int sweep, u32 turn, Run run) {
  u32 failed = 0;
#pragma unroll
  for (int row = 0; row < decltype(k.cell)::ROWS; row++) {
    k.cell = {strip, row, sweep, turn, bool(strip.margins >> row & 1)};
    if (!run(strip.point(row)) || k.cell.is_doubtful) failed |= 1 << row;
  }
  return failed;
}

template <class K, class S> DEVICE u32 sweep_cells(K k, const S& strip, int sweep, u32 turn) {
  return each_cell(k, strip, sweep, turn, [&](i64 point) { return k.thread(point, nullptr, [] {}); });
}

// Each thread keeps a total for each sweep in shared memory, from this `offset` on.
template <class K> DEVICE typename K::Tuple& own_total(u32 offset, int sweep, u32 thread = threadIdx.x) {
  return ((typename K::Tuple*)(shared_memory + offset))[sweep * REGION_THREADS + thread];
}

template <class G, class K> DEVICE void clear_totals(const K& k, u32 offset) {
  for (int sweep = 0; sweep < G::DEPTH; sweep++) own_total<K>(offset, sweep) = k.neutral();
}

template <class K, class S> DEVICE u32 sweep_cells(K k, const S& strip, int sweep, u32 turn, u32 offset) {
  auto total = own_total<K>(offset, sweep);
  const u32 failed = each_cell(k, strip, sweep, turn, [&](i64 point) {
    auto value = k.neutral();
    const bool passed = k.element(0, point, point, value, [] {});
    if (passed && !k.cell.is_doubtful && strip.owns(k.cell.row)) total = combine(k, total, value);
    return passed;
  });
  own_total<K>(offset, sweep) = total;
  return failed;
}

template <class G> DEVICE u32 busy_blocks() { return min(team_blocks(), u32(G::TILES)); }

// Each warp leaves the block's total of one sweep. A `__syncthreads` must come first.
template <class G, class K> DEVICE void post_totals(const K& k, u32 offset, typename K::Tuple* partials) {
  const u32 sweep = threadIdx.x / WARP;
  if (sweep >= G::DEPTH || blockIdx.x >= busy_blocks<G>()) return;
  auto total = k.neutral();
#pragma unroll
  for (u32 first = 0; first < G::CELLS / G::ROWS; first += WARP) total = combine(k, total, own_total<K>(offset, sweep, first + threadIdx.x % WARP));
  total = fold_warp(k, total);
  if (threadIdx.x % WARP == 0) partials[sweep * team_blocks() + blockIdx.x] = total;
}

template <class G, class K> DEVICE void collect_totals(const K& k, const typename K::Tuple* partials) {
  const u32 sweep = threadIdx.x / WARP;
  if (sweep >= G::DEPTH) return;
  auto total = k.neutral();
#pragma unroll
  for (u32 first = 0; first < busy_blocks<G>(); first += WARP)
    if (const u32 block = first + threadIdx.x % WARP; block < busy_blocks<G>()) total = combine(k, total, partials[sweep * team_blocks() + block]);
  total = fold_warp(k, total);
  if (threadIdx.x % WARP == 0) k.store(sweep, 0, total);
}
