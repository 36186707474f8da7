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
  i32 first[3], at = 0;
  // A bit for each of its cells that this tile answers for. Every cell of the array has one such tile.
  u32 owned = (1 << ROWS) - 1;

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
      for (int row = 0; row < ROWS; row++)
        if (u32(first[axis] + (axis == G::ALONG ? row : 0) - begin) >= u32(end - begin)) owned &= ~(1 << row);
    }
    if (!exists()) owned = 0;
  }

  DEVICE bool owns(int row) const { return owned >> row & 1; }

  // A cell past the end of the array stands for the last, and no other reads it.
  DEVICE i32 coordinate(int axis, int row) const {
    const Axis own = G::axis(axis);
    const i32 raw = first[axis] + (axis == G::ALONG ? row : 0);
    if (IS_INTERIOR && own.extent > 2 * G::MARGIN + 1) return raw;
    return own.wraps ? u32(raw + own.side * own.extent) % u32(own.extent) : own.side > own.extent ? sc_smin(raw, own.extent - 1) : raw;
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
  Strip<G, IS_INTERIOR> strip;
  int row, sweep;
  u32 turn;

  template <class T> DEVICE T& own(T* field, i64) const { return field[row]; }

  template <int PLANE, int Z, int Y, int X, class T> DEVICE T near(const T* field, i64) const {
    constexpr int STEP = G::ALONG == 0 ? Z : G::ALONG == 1 ? Y : X;
    if (!!Z + !!Y + !!X == !!STEP && u32(row + STEP) < G::ROWS) return field[row + STEP];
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
    if (strip.owns(row)) terms[sweep * G::POINTS + i32(point)] = value;
  }
};

// The outermost cells of a tile read the pads of the planes. Any ordinary number will do there, but others make divisions slow.
template <class G> DEVICE void begin_tiles() {
  __syncthreads();
  for (u32 i = 4 * threadIdx.x; i < 2 * G::PLANES * G::PLANE_BYTES; i += 4 * REGION_THREADS) *(u32*)(shared_memory + i) = 0x3f3f3f3f;
  __syncthreads();
}

// False if a check has failed in a cell that the tile answers for.
template <class K, class S> DEVICE bool sweep_cells(K k, const S& strip, int sweep, u32 turn) {
  bool passed = true;
#pragma unroll
  for (int row = 0; row < S::ROWS; row++) {
    k.cell = {strip, row, sweep, turn};
    passed &= k.thread(strip.point(row), nullptr, [] {}) || !strip.owns(row);
  }
  return passed;
}

// Each thread keeps a total for each sweep in shared memory, from this `offset` on.
template <class K> DEVICE typename K::Tuple& own_total(u32 offset, int sweep, u32 thread = threadIdx.x) {
  return ((typename K::Tuple*)(shared_memory + offset))[sweep * REGION_THREADS + thread];
}

template <class G, class K> DEVICE void clear_totals(const K& k, u32 offset) {
  for (int sweep = 0; sweep < G::DEPTH; sweep++) own_total<K>(offset, sweep) = k.neutral();
}

template <class K, class S> DEVICE bool sweep_cells(K k, const S& strip, int sweep, u32 turn, u32 offset) {
  bool passed = true;
  auto total = own_total<K>(offset, sweep);
#pragma unroll
  for (int row = 0; row < S::ROWS; row++) {
    auto value = k.neutral();
    k.cell = {strip, row, sweep, turn};
    passed &= k.element(0, strip.point(row), strip.point(row), value, [] {}) || !strip.owns(row);
    if (strip.owns(row)) total = combine(k, total, value);
  }
  own_total<K>(offset, sweep) = total;
  return passed;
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
