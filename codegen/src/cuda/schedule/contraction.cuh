// Contractions. A block takes a tile of the result, and both factors pass through its shared memory in panels. Each sum takes
// its products in order, in parts that follow from the sizes alone, so any tile and any team give the same bits.

#if __CUDA_ARCH__ >= 800
constexpr bool HAS_TENSOR_CORES = true;
DEVICE void start_copy(void* to, const void* from) { asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(to))), "l"(from) : "memory"); }
template <class S> DEVICE void start_small_copy(S* to, const S* from) { if constexpr (sizeof(S) < 4) *to = *from; else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"r"(u32(__cvta_generic_to_shared(to))), "l"(from), "n"(sizeof(S)) : "memory"); }
DEVICE void close_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void await_copies() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }
#else
constexpr bool HAS_TENSOR_CORES = false;
DEVICE void start_copy(void* to, const void* from) { memcpy(__builtin_assume_aligned(to, 16), __builtin_assume_aligned(from, 16), 16); }
template <class S> DEVICE void start_small_copy(S* to, const S* from) { *to = *from; }
DEVICE void close_copies() {}
template <int PENDING> DEVICE void await_copies() {}
#endif

// Four squares of 8 by 8 halves. Each lane gives the place of one row, but for some bytes, and gets two neighbours of each square.
template <bool TURNS> DEVICE void load_squares(u32* to, const void* row, u32 skipped) { const u32 at = u32(__cvta_generic_to_shared(row)) + skipped; if (TURNS) asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(at)); else asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];" : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(at)); }
// Each adds a product to 16 by 8 sums, of which a lane has two neighbours in one row and the two that are eight rows further.
DEVICE void add_product(f32* sums, const u32* a, u32 b0, u32 b1) { asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1)); }
#if __CUDA_ARCH__ >= 900
DEVICE void add_product(f64* sums, const f64* a, f64 b) { asm("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3]) : "d"(a[0]), "d"(a[1]), "d"(b)); }
#else
DEVICE void add_product(f64* sums, const f64* a, f64 b) { asm("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1}; mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};" : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3]) : "d"(a[0]), "d"(a[1]), "d"(b)); }
#endif

template <class T> DEVICE T multiply_add(T a, T b, T sum) { return as_unsigned(a) * as_unsigned(b) + as_unsigned(sum); }
DEVICE f32 multiply_add(f16 a, f16 b, f32 sum) { return fmaf(widen(a), widen(b), sum); }
DEVICE f32 multiply_add(f32 a, f32 b, f32 sum) { return fmaf(a, b, sum); }
DEVICE f64 multiply_add(f64 a, f64 b, f64 sum) { return fma(a, b, sum); }

template <class S> constexpr bool IS_FLOAT = true;
template <> constexpr bool IS_FLOAT<i32> = false;
template <> constexpr bool IS_FLOAT<i64> = false;

template <class S, int COUNT> struct alignas(COUNT * sizeof(S)) Pack { S at[COUNT]; };
template <class S> struct Place { const S* buffer; i64 position; };

// What a tile needs of one factor for `DEPTH` products of each sum. It lies as it does in device memory, `ACROSS` the sums or along
// them, and each of `SIZE` threads brings in some chunks of 16 bytes.
template <class K, int SIDE, int EXTENT, int DEPTH, int SIZE> struct Panel {
  typedef typename K::Factor S;
  static constexpr bool ACROSS = K::ACROSS >> SIDE & 1, IS_PLAIN = K::PLAIN >> SIDE & 1;
  static constexpr int WIDTH = 16 / sizeof(S), LINES = ACROSS ? DEPTH : EXTENT, LINE = ACROSS ? EXTENT : DEPTH;
  // The padding puts what a warp reads at once into different banks.
  static constexpr int PITCH = LINE + (sizeof(S) == 8 ? 2 : 1) * WIDTH, LENGTH = LINES * PITCH;
  static constexpr int STEP = SIZE * WIDTH / LINE, CHUNKS = (LINES + STEP - 1) / STEP;

  const K& k;
  // The segment of the tile's first row or column, and how many of those the matrix has left.
  const i64 first;
  const i32 extent;
  // Where this thread's chunks are, if it `is_linear`: the next one, the distance between them, and that to the next panel.
  const S* from;
  i64 gap, advance;
  bool is_linear = false, is_aligned = false, is_whole = false;

  static DEVICE int at(int outer, int inner) { return ACROSS ? inner * PITCH + outer : outer * PITCH + inner; }
  static DEVICE int line(int chunk) { return threadIdx.x / (LINE / WIDTH) + chunk * STEP; }
  static DEVICE int outer(int chunk, int i = 0) { return ACROSS ? threadIdx.x % (LINE / WIDTH) * WIDTH + i : line(chunk); }
  static DEVICE int inner(int chunk, int i = 0) { return ACROSS ? line(chunk) : threadIdx.x % (LINE / WIDTH) * WIDTH + i; }
  static DEVICE bool exists(int chunk) { return LINES % STEP == 0 || line(chunk) < LINES; }
  DEVICE i64 segment(int outer) const { return first + (SIDE == 0 ? outer * k.columns() : outer); }

  DEVICE const S* place(int outer, i64 position) const {
    Place<S> own;
    if constexpr (SIDE == 0) k.place0(segment(sc_smin(outer, extent - 1)), position, own);
    else k.place1(segment(sc_smin(outer, extent - 1)), position, own);
    return own.buffer + own.position;
  }

  DEVICE Panel(const K& k, i64 first, i64 left, i64 begin) : k(k), first(first), extent(sc_smin(left, i64(EXTENT))) {
    if constexpr (IS_PLAIN) {
      from = place(outer(0), begin + inner(0));
      gap = place(outer(1), begin + inner(1)) - from, advance = place(outer(0), begin + inner(0) + DEPTH) - from;
      // It is linear in each index, but the rows or the columns may have several.
      is_linear = __isGlobal(from) && (ACROSS || place(outer(0), begin + inner(0, 1)) == from + 1);
#pragma unroll
      for (int i = ACROSS ? 1 : 2; i < (ACROSS ? WIDTH : CHUNKS); i++) {
        const int own = ACROSS ? outer(0, i) : outer(i);
        is_linear &= own >= extent || place(own, begin + inner(0)) == from + (ACROSS ? i : i * gap);
      }
      is_aligned = (u64(from) | (gap | advance) * sizeof(S)) % 16 == 0;
      is_whole = is_linear && is_aligned && outer(CHUNKS - 1, WIDTH - 1) < extent;
    }
  }

  // Past the matrix's side anything will do. Past the sum's `end`, each product is minus zero, which changes no sum.
  DEVICE void fill(S* panel, i64 position, i64 end) {
    const int depth = sc_smin(end - position, i64(DEPTH));
    const S padding = from_word<S>(u64(SIDE == 0 && IS_FLOAT<S>) << (8 * sizeof(S) - 1));
    if (is_whole && depth == DEPTH) {
      S* const to = panel + at(outer(0), inner(0));
      const S* next = from;
#pragma unroll
      for (int chunk = 0; chunk < CHUNKS; chunk++, next += gap)
        if (exists(chunk)) start_copy(to + chunk * STEP * PITCH, next);
    } else {
#pragma unroll(IS_PLAIN ? 1 : CHUNKS)
      for (int chunk = 0; chunk < CHUNKS; chunk++) {
        S* to = panel + at(outer(chunk), inner(chunk));
        if (!exists(chunk) || outer(chunk) >= extent) break;
        if (is_linear && is_aligned && outer(chunk, WIDTH - 1) < extent && inner(chunk, WIDTH - 1) < depth) {
          start_copy(to, from + chunk * gap);
        } else if (is_linear && sizeof(S) > 2) {
#pragma unroll
          for (int i = 0; i < WIDTH; i++)
            if (outer(chunk, i) < extent && inner(chunk, i) < depth) start_small_copy(to + i, from + chunk * gap + i);
            else to[i] = padding;
        } else {
          Pack<S, WIDTH> pack;
#pragma unroll
          for (int i = 0; i < WIDTH; i++)
            if (outer(chunk, i) >= extent || inner(chunk, i) >= depth) pack.at[i] = padding;
            else if (is_linear) pack.at[i] = from[chunk * gap + i];
            else if constexpr (SIDE == 0) k.factor0(segment(outer(chunk, i)), position + inner(chunk, i), pack.at[i]);
            else k.factor1(segment(outer(chunk, i)), position + inner(chunk, i), pack.at[i]);
          *(Pack<S, WIDTH>*)to = pack;
        }
      }
    }
    if (IS_PLAIN) from += advance;
  }
};

// A thread's share of a warp's sums. This kind multiplies by itself, with its lanes in eight rows and four columns.
template <class A, class B, class T, int ROWS, int COLUMNS, bool ON_TENSOR_CORES> struct Sums {
  typedef typename A::S S;
  static constexpr int HEIGHT = ROWS / 8, BREADTH = COLUMNS / 4, COUNT = HEIGHT * BREADTH, DEPTH = A::WIDTH < 4 ? A::WIDTH : 4;
  T at[COUNT] = {};

  template <class P, int OWN> static constexpr int RUN = !P::ACROSS ? 1 : OWN < DEPTH ? OWN : DEPTH;
  // Lanes that read the same must be pairs, or wide loads take twice as long.
  static DEVICE int own_row(int i) { return (i / RUN<A, HEIGHT> * 8 + (threadIdx.x & 1 | threadIdx.x >> 2 & 6)) * RUN<A, HEIGHT> + i % RUN<A, HEIGHT>; }
  static DEVICE int own_column(int i) { return (i / RUN<B, BREADTH> * 4 + (threadIdx.x >> 1 & 3)) * RUN<B, BREADTH> + i % RUN<B, BREADTH>; }
  static DEVICE int row(int i) { return own_row(i / BREADTH); }
  static DEVICE int column(int i) { return own_column(i % BREADTH); }

  template <class P, int OWN, class Outer> static DEVICE void fetch(S (&to)[OWN][DEPTH], const S* panel, Outer outer) {
    constexpr int WIDTH = P::ACROSS ? RUN<P, OWN> : DEPTH;
#pragma unroll
    for (int i = 0; i < OWN * DEPTH; i += WIDTH) {
      const int own = P::ACROSS ? i % OWN : i / DEPTH, inner = P::ACROSS ? i / OWN : 0;
      const auto pack = *(const Pack<S, WIDTH>*)(panel + P::at(outer(own), inner));
#pragma unroll
      for (int j = 0; j < WIDTH; j++) (P::ACROSS ? to[own + j][inner] : to[own][j]) = pack.at[j];
    }
  }

  DEVICE void add(const S* left, const S* right) {
    S a[HEIGHT][DEPTH], b[BREADTH][DEPTH];
    fetch<A>(a, left, [](int i) { return own_row(i); }), fetch<B>(b, right, [](int i) { return own_column(i); });
#pragma unroll
    for (int inner = 0; inner < DEPTH; inner++)
#pragma unroll
      for (int i = 0; i < COUNT; i++) at[i] = multiply_add(a[i / BREADTH][inner], b[i % BREADTH][inner], at[i]);
  }
};

template <class A, class B, class T, int ROWS, int COLUMNS> struct Sums<A, B, T, ROWS, COLUMNS, true> {
  typedef typename A::S S;
  static constexpr int HEIGHT = ROWS / 16, BREADTH = COLUMNS / 8, COUNT = 4 * HEIGHT * BREADTH, DEPTH = 32 / sizeof(S);
  T at[COUNT] = {};

  static DEVICE int row(int i) { return i / 4 / BREADTH * 16 + i % 4 / 2 * 8 + threadIdx.x % WARP / 4; }
  static DEVICE int column(int i) { return i / 4 % BREADTH * 8 + threadIdx.x % 4 * 2 + i % 2; }

  // The squares come in the order in which a product takes them: the left factor's in columns, and the right one's `IN_ROWS`.
  template <class P, bool IN_ROWS> static DEVICE void fetch(u32* to, const S* panel, int outer) {
    const u32 line = threadIdx.x % 8, square = threadIdx.x % WARP / 8, down = IN_ROWS ? square / 2 : square % 2, along = IN_ROWS ? square % 2 : square / 2;
    const S* own = panel + P::at(down * 8 + (P::ACROSS ? 0 : line), along * 8 + (P::ACROSS ? line : 0));
    load_squares<P::ACROSS>(to, own, P::at(outer, 0) * sizeof(S));
  }

  DEVICE void add(const S* left, const S* right) {
    if constexpr (sizeof(S) == 2) {
      u32 a[HEIGHT][4], b[BREADTH / 2][4];
#pragma unroll
      for (int i = 0; i < HEIGHT + BREADTH / 2; i++) i < HEIGHT ? fetch<A, false>(a[i], left, 16 * i) : fetch<B, true>(b[i - HEIGHT], right, 16 * (i - HEIGHT));
#pragma unroll
      for (int i = 0; i < COUNT / 4; i++) add_product(at + 4 * i, a[i / BREADTH], b[i % BREADTH / 2][i % 2 * 2], b[i % BREADTH / 2][i % 2 * 2 + 1]);
    } else {
      const int outer = threadIdx.x % WARP / 4, inner = threadIdx.x % 4;
      S a[2 * HEIGHT], b[BREADTH];
#pragma unroll
      for (int i = 0; i < 2 * HEIGHT; i++) a[i] = left[A::at(8 * i + outer, inner)];
#pragma unroll
      for (int i = 0; i < BREADTH; i++) b[i] = right[B::at(8 * i + outer, inner)];
#pragma unroll
      for (int i = 0; i < COUNT / 4; i++) add_product(at + 4 * i, a + i / BREADTH * 2, b[i % BREADTH]);
    }
  }
};

// The side of a small tile, and about how many blocks a large card runs at once.
constexpr int SMALL_TILE = 64, MOST_PARTS = 128;

// Tiles of a size, for blocks of `SIZE` threads whose warps stand in four columns.
template <class K, int ROWS, int COLUMNS, int SIZE> struct Tiles {
  typedef typename K::Factor S;
  typedef typename K::Sum T;
  template <int DEPTH> static constexpr int LENGTH = Panel<K, 0, ROWS, DEPTH, SIZE>::LENGTH + Panel<K, 1, COLUMNS, DEPTH, SIZE>::LENGTH;
  static constexpr int DEEP = 128 / sizeof(S), DEPTH = 3 * LENGTH<DEEP> * sizeof(S) <= K::BYTES ? DEEP : DEEP / 2;
  static constexpr int FITTING = K::BYTES / (LENGTH<DEPTH> * sizeof(S)), STAGES = FITTING < 4 ? FITTING : 4;
  static_assert(STAGES >= 2, "one panel arrives while another is read");
  typedef Panel<K, 0, ROWS, DEPTH, SIZE> A;
  typedef Panel<K, 1, COLUMNS, DEPTH, SIZE> B;
  static constexpr int WARP_ROWS = ROWS * 4 * WARP / SIZE, WARP_COLUMNS = COLUMNS / 4;
  static constexpr bool ON_TENSOR_CORES = HAS_TENSOR_CORES && IS_FLOAT<S> && sizeof(S) != 4;
  typedef Sums<A, B, T, WARP_ROWS, WARP_COLUMNS, ON_TENSOR_CORES> Own;

  static DEVICE i64 down(const K& k) { return (k.rows() + ROWS - 1) / ROWS; }
  static DEVICE i64 along(const K& k) { return (k.columns() + COLUMNS - 1) / COLUMNS; }
  static DEVICE i64 count(const K& k) { return k.segments() / (k.rows() * k.columns()) * down(k) * along(k); }
  static DEVICE int first_row() { return threadIdx.x / WARP / 4 * WARP_ROWS; }
  static DEVICE int first_column() { return threadIdx.x / WARP % 4 * WARP_COLUMNS; }

  const K& k;
  // The first segment of the tile's matrix, and the tile's place in that.
  i64 matrix, row, column;

  DEVICE Tiles(const K& k, i64 tile) : k(k) {
    const i64 strip = tile / along(k), batch = strip / down(k);
    matrix = batch * k.rows() * k.columns(), row = (strip - batch * down(k)) * ROWS, column = (tile - strip * along(k)) * COLUMNS;
  }

  DEVICE void add(Own& sums, i64 begin, i64 end) const {
    A a(k, matrix + row * k.columns(), k.rows() - row, begin);
    B b(k, matrix + column, k.columns() - column, begin);
    S* const panels = (S*)shared_memory;
    __syncthreads();
    int slot = 0;
#pragma unroll 1
    for (i64 coming = begin; coming < end + (STAGES - 1) * DEPTH; coming += DEPTH) {
      await_copies<STAGES - 2>();
      __syncthreads();
      S* const newest = panels + slot * LENGTH<DEPTH>;
      slot = slot + 1 == STAGES ? 0 : slot + 1;
      auto multiply = [&](int first, int last) {
        const S *left = panels + slot * LENGTH<DEPTH> + A::at(first_row(), 0), *right = panels + slot * LENGTH<DEPTH> + A::LENGTH + B::at(first_column(), 0);
        if (coming < begin + (STAGES - 1) * DEPTH) return;
#pragma unroll
        for (int inner = first; inner < last; inner += Own::DEPTH) sums.add(left + A::at(0, inner), right + B::at(0, inner));
      };
      // While one warp works out its copies, another then keeps the tensor cores busy.
      constexpr int EARLY = ON_TENSOR_CORES && sizeof(S) == 2 ? DEPTH / 2 : 0;
      multiply(0, EARLY);
      if (coming < end) a.fill(newest, coming, end), b.fill(newest + A::LENGTH, coming, end);
      close_copies();
      multiply(EARLY, DEPTH);
    }
  }

  // By way of shared memory, so that neighbouring threads store neighbouring results.
  DEVICE void store(const Own& sums) const {
    constexpr int PITCH = COLUMNS + 4, ROOM = K::BYTES / (PITCH * sizeof(T)), LINES = ROOM >= ROWS ? ROWS : ROOM >= 64 ? 64 : 32;
    T* const lines = (T*)shared_memory;
    const int rows = sc_smin(k.rows() - row, i64(ROWS)), own = threadIdx.x % COLUMNS;
#pragma unroll 1
    for (int first = 0; first < rows; first += LINES) {
      __syncthreads();
#pragma unroll
      for (int i = 0; i < Own::COUNT; i++)
        if (const u32 line = first_row() + Own::row(i) - first; LINES == ROWS || line < LINES) lines[line * PITCH + first_column() + Own::column(i)] = sums.at[i];
      __syncthreads();
      const int end = column + own < k.columns() ? sc_smin(LINES, rows - first) : 0;
#pragma unroll 4
      for (int line = threadIdx.x / COLUMNS; line < end; line += SIZE / COLUMNS) k.store(matrix + (row + first + line) * k.columns() + column + own, lines[line * PITCH + own]);
    }
  }
};

// With too few tiles to fill a large card, each sum has several parts. Each gets a block, if there are enough and they have room for
// their `partials`. `finished` has a zero for each block.
template <int SIZE, class K> DEVICE void contract_small_tiles(const K& k, u32 blocks, typename K::Sum* partials, u32* finished) {
  typedef Tiles<K, SMALL_TILE, SMALL_TILE, SIZE> G;
  typedef typename G::Own Own;
  const i64 tiles = G::count(k);
  const u32 parts = sc_smax(sc_smin(MOST_PARTS / tiles, k.length() / 256), 1ll), ways = partials && tiles * parts <= blocks ? parts : 1;
  const i64 share = ((k.length() + parts - 1) / parts + 63) / 64 * 64;
  auto plus = [](typename G::T total, typename G::T part) { return multiply_add(part, typename G::T(1), total); };
#pragma unroll 1
  for (i64 piece = blockIdx.x; piece < tiles * ways; piece += blocks) {
    const i64 number = ways > 1 ? blockIdx.x / ways : piece;
    const G tile(k, number);
    Own total;
#pragma unroll 1
    for (u32 part = blockIdx.x % ways; part < parts; part += ways) {
      Own sums;
      tile.add(sums, part * share, sc_smin((part + 1) * share, k.length()));
#pragma unroll
      for (int i = 0; i < Own::COUNT; i++) total.at[i] = plus(total.at[i], sums.at[i]);
    }
    if (ways > 1) {
#pragma unroll
      for (int i = 0; i < Own::COUNT; i++) partials[(piece * Own::COUNT + i) * SIZE + threadIdx.x] = total.at[i], total.at[i] = 0;
      // The last block to finish adds the parts up, and leaves the counter at zero for the next launch.
      __threadfence();
      __syncthreads();
      if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(&finished[number], ways - 1) == ways - 1)) break;
      __threadfence();
#pragma unroll 4
      for (u32 part = 0; part < parts; part++)
#pragma unroll
        for (int i = 0; i < Own::COUNT; i++) total.at[i] = plus(total.at[i], __ldcg(&partials[((number * ways + part) * Own::COUNT + i) * SIZE + threadIdx.x]));
    }
    tile.store(total);
  }
  __syncthreads();
}

template <class K> DEVICE void run_contraction(const K& k) {
  typedef Tiles<K, 2 * SMALL_TILE, (sizeof(typename K::Factor) == 2 ? 4 : 2) * SMALL_TILE, THREADS> G;
  // A large tile is about half as fast again for its size, but may leave more padding or more blocks idle.
  const i64 large = G::count(k), small = Tiles<K, SMALL_TILE, SMALL_TILE, THREADS>::count(k);
  const i64 rounds = (large + gridDim.x - 1) / gridDim.x * G::Own::COUNT, small_rounds = (small + gridDim.x - 1) / gridDim.x * 16;
  if (2 * small <= MOST_PARTS || 2 * rounds > (sizeof(typename K::Factor) == 2 ? 6 : 3) * small_rounds)
    return contract_small_tiles<THREADS>(k, gridDim.x, (typename K::Sum*)k.launch.workspace, k.launch.context->finished_parts);
#pragma unroll 1
  for (i64 number = blockIdx.x; number < large; number += gridDim.x) {
    const G tile(k, number);
    typename G::Own sums;
    tile.add(sums, 0, k.length());
    // As the sum of a single part, which is never minus zero.
#pragma unroll
    for (int i = 0; i < G::Own::COUNT; i++) sums.at[i] += 0;
    tile.store(sums);
  }
}
