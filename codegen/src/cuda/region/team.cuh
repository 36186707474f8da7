// The blocks that run a region together, and how they meet. One block meets in a few cycles, and a cluster in hardware
// too. The whole grid must meet in device memory.

DEVICE void release_to_grid() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
DEVICE void add_relaxed(u64* word, u64 value) { asm volatile("red.relaxed.gpu.global.add.u64 [%0], %1;" ::"l"(__cvta_generic_to_global(word)), "l"(value) : "memory"); }
DEVICE u64 load_relaxed(u64* word) { u64 value; asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(__cvta_generic_to_global(word)) : "memory"); return value; }
DEVICE u64 load_and_acquire(u64* word) { u64 value; asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(__cvta_generic_to_global(word)) : "memory"); return value; }
DEVICE void send_word(u64* place, u64 word) { asm volatile("st.relaxed.gpu.u64 [%0], %1;" ::"l"(place), "l"(word) : "memory"); }
DEVICE u64 poll_word(const u64* place) { u64 word; asm volatile("ld.relaxed.gpu.u64 %0, [%1];" : "=l"(word) : "l"(place) : "memory"); return word; }
DEVICE void release_to_cluster() { asm volatile("fence.acq_rel.cluster;" ::: "memory"); }
DEVICE void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
DEVICE void wait_in_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }
DEVICE void meet_in_cluster() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }
// The same place in the shared memory of another block of the cluster.
template <class T> DEVICE T* in_block(T* own, u32 block) { T* other; asm("mapa.u64 %0, %1, %2;" : "=l"(other) : "l"(own), "r"(block)); return other; }
template <class T> DEVICE void store_in_block(T* own, u32 block, T value) { *in_block(own, block) = value; }

// A cluster's blocks send each other four words at a time, which count themselves in at an `mbarrier` of the receiver. That
// opens once one thread has arrived and all the bytes that it expects are there.
DEVICE u32 in_window(const void* own) { return __cvta_generic_to_shared(own); }
DEVICE void start_mbarrier(u64* barrier) { asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;" ::"r"(in_window(barrier)) : "memory"); }
DEVICE void send_to_block(u32* place, const u32* four, u64* barrier, u32 block) { asm volatile("{ .reg .u32 to, at; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 at, %1, %2; st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, [at]; }" ::"r"(in_window(place)), "r"(in_window(barrier)), "r"(block), "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3]) : "memory"); }
DEVICE void arrive_expecting(u64* barrier, u32 bytes) { asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(in_window(barrier)), "r"(bytes) : "memory"); }
DEVICE bool has_opened(u64* barrier, u32 parity) { u32 is_open; asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }" : "=r"(is_open) : "r"(in_window(barrier)), "r"(parity) : "memory"); return is_open; }

// A dynamic region gives a small phase to its first block alone.
__shared__ u32 working_blocks;

DEVICE u32 all_blocks() { return KNOWN_BLOCKS ? KNOWN_BLOCKS : gridDim.x; }
DEVICE u32 team_blocks() { return IS_DYNAMIC && TEAM != BLOCK ? working_blocks : all_blocks(); }
DEVICE i32 team_threads() { return team_blocks() * REGION_THREADS; }
// In a persistent kernel, neighbouring warps are in different blocks, so that a small phase still uses every
// multiprocessor.
DEVICE i32 team_thread() {
  const u32 block = TEAM == BLOCK ? 0 : blockIdx.x;
  const u32 warp = IS_GRAPH ? block * SMALL_TEAM + threadIdx.x / WARP : threadIdx.x / WARP * team_blocks() + block;
  const u32 thread = TEAM == BLOCK ? threadIdx.x : warp * WARP + threadIdx.x % WARP;
  __builtin_assume(thread < u32(team_threads()));
  return thread;
}

// A thread asks the team to stop at the next barrier by setting a bit. A block that has passed one barrier may do so
// before a slower one has left it. With one bit, the slower block would stop a barrier early, and the others would
// wait for it for ever. So odd and even barriers have a bit each.
DEVICE u64 stop_bit(u64 meetings) { return 1ull << (62 + meetings % 2); }

// A block's own copy of those bits. In a grid, it only has what the block's own threads have asked for.
__shared__ u32 stops[2];
// They take turns, since a block may send its next results before a slower one has all of the last.
__shared__ u64 mbarriers[2];

DEVICE void stop_team(Context* context, u64 stop) {
  if constexpr (TEAM == CLUSTER)
    for (u32 block = 0; block < all_blocks(); block++) atomicOr(in_block(&stops[stop >> 63], block), 1);
  else if (!IS_GRAPH) atomicOr(&stops[stop >> 63], 1);
  if constexpr (TEAM == GRID)
    if (!(*(volatile u64*)&context->barrier & stop)) atomicOr(&context->barrier, stop), __threadfence();
}

// No block of a cluster may write to another before that has started, or after it has ended.
DEVICE void start_team() {
  if (IS_DYNAMIC && threadIdx.x == 0) working_blocks = all_blocks();
  if (!IS_GRAPH && threadIdx.x < 2) stops[threadIdx.x] = 0;
  if constexpr (TEAM == CLUSTER) {
    if (threadIdx.x < 2) start_mbarrier(&mbarriers[threadIdx.x]);
    meet_in_cluster();
  } else {
    __syncthreads();
  }
}
DEVICE void end_team() {
  if constexpr (TEAM == CLUSTER) meet_in_cluster();
}

// One word counts the `arrivals` at all of a grid's meetings so far, so it is never reset. The stop bits are in the same
// word, so the load that ends the wait also tells whether to go on. One thread of each block arrives for it. At a
// barrier, its release publishes what the block wrote, and its acquire makes the others' writes visible.
template <bool ORDERS_MEMORY> DEVICE u64 count_arrival(u64* word, u64 arrivals) {
  u64 seen;
  if (ORDERS_MEMORY) release_to_grid();
  add_relaxed(word, 1);
  do seen = load_relaxed(word);
  while (seen % (1ull << 62) < arrivals);
  // This empties the cache, which is too slow to do in every turn.
  if (ORDERS_MEMORY) load_and_acquire(word);
  return seen;
}

// The first half of a barrier, after so many `meetings` of any kind. It is true in some thread if the team is known to
// stop here. In a cluster the last warp does the work, so that the first can finish a reduction meanwhile.
DEVICE bool arrive(Context* context, u32 meetings, u64 arrivals) {
  __syncthreads();
  if constexpr (TEAM == BLOCK) return stops[meetings % 2];
  if constexpr (TEAM == GRID) return threadIdx.x == 0 && count_arrival<true>(&context->barrier, arrivals) & stop_bit(meetings);
  if constexpr (TEAM == CLUSTER) {
    if (threadIdx.x >= REGION_THREADS - WARP) release_to_cluster();
    arrive_in_cluster();
  }
  return false;
}

// The second half. It is false, in every block, if any thread has asked to stop since the last meeting.
DEVICE bool depart(u32 meetings, bool must_stop) {
  if constexpr (TEAM == BLOCK) return !must_stop;
  if constexpr (TEAM == GRID) return !__syncthreads_or(must_stop);
  if constexpr (TEAM == CLUSTER) wait_in_cluster();
  return !stops[meetings % 2];
}

// Has a cluster's first warp wait for the `bytes` that each block has sent since the last of so many `deliveries`.
DEVICE void await_delivery(u32 deliveries, u32 bytes) {
  if constexpr (TEAM == CLUSTER) {
    if (threadIdx.x >= WARP) return;
    if (threadIdx.x == 0) arrive_expecting(&mbarriers[deliveries % 2], bytes * team_blocks());
    __syncwarp();
    while (!has_opened(&mbarriers[deliveries % 2], deliveries / 2 % 2)) {}
  }
}

// Where the blocks leave each other their partial results for one meeting. A block's first warp calls `send`, after a
// `__syncthreads`, with the result in its first lane.
//
// A grid's is in device memory. A word holds 32 bits of a result, a stop bit, and the number of the meeting. So it tells by
// itself that it has arrived, and needs no fence.
struct GridPost {
  u64* words;
  u32 meetings, stop;

  DEVICE u32 stamp() const { return 2 * (meetings + 1); }

  template <class T> DEVICE void send(T value) const {
    const u64 upper = u64(stamp() + stops[stop]) << 32;
    by_words(value, [&](u32 word, u32 i) {
      if (threadIdx.x == 0) send_word(words + blockIdx.x * (sizeof(T) / 4) + i, upper | word);
      return word;
    });
  }

  // Fills `values` with the results of every `step`th block from `first`, up to `end`. Unless they `HAVE_ARRIVED`, it waits
  // for them, and a whole warp must call it.
  template <bool HAVE_ARRIVED, u32 COUNT, class T> DEVICE void receive(T (&values)[COUNT], u32 first, u32 step, u32 end, bool& must_stop) const {
    constexpr u32 WORDS = sizeof(T) / 4;
    const u64* own = words + first * WORDS;
    u32 differences;
    do {
      differences = 0;
#pragma unroll
      for (u32 j = 0; j < COUNT; j++)
        values[j] = by_words(values[j], [&](u32 old, u32 i) {
          u64 word = u64(stamp()) << 32 | old;
          if (first + j * step < end) word = HAVE_ARRIVED ? *(const u32*)&own[j * step * WORDS + i] : poll_word(own + j * step * WORDS + i);
          if (!HAVE_ARRIVED) differences |= u32(word >> 32) ^ stamp();
          return u32(word);
        });
    } while (!HAVE_ARRIVED && __any_sync(WHOLE_WARP, differences > 1));
    must_stop |= differences;
  }
};

// A smaller team's is in the shared memory of each block. In a cluster, it has a parcel from every block: a result, and
// then a stop bit.
struct SmallPost {
  u64* words;
  u32 deliveries, stop;

  template <class T> static constexpr u32 PARCEL = (sizeof(T) / 16 + 1) * 4;

  template <class T> DEVICE void send(T value) const {
    u32 parcel[PARCEL<T>] = {};
    by_words(value, [&](u32 word, u32 i) { return parcel[i] = __shfl_sync(WHOLE_WARP, word, 0); });
    parcel[sizeof(T) / 4] = stops[stop];
    if (threadIdx.x >= team_blocks()) return;
#pragma unroll
    for (u32 i = 0; i < PARCEL<T>; i += 4)
      send_to_block((u32*)words + blockIdx.x * PARCEL<T> + i, parcel + i, &mbarriers[deliveries % 2], threadIdx.x);
  }

  template <class T> DEVICE T result(u32 block) const {
    const u32* parcel = (const u32*)__builtin_assume_aligned((const u32*)words + block * PARCEL<T>, 16);
    return by_words(T(), [&](u32, u32 i) { return parcel[i]; });
  }
  template <class T> DEVICE bool asks_to_stop(u32 block) const { return ((const u32*)words)[block * PARCEL<T> + sizeof(T) / 4]; }
};
