// What a region keeps between its phases: its barriers so far, its arrays, and what it needs to hand back.
// Every thread makes the same calls with the same values, unless a comment says otherwise.

DEVICE u64 nanoseconds() { u64 time; asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)); return time; }

DEVICE u32 cycles() { u32 count; asm volatile("mov.u32 %0, %%clock;" : "=r"(count)); return count; }

// Host memory.
struct Mailbox {
  u64 status, exit, needed, next, meetings, barriers, interrupt, outputs[1];
};

struct Visit {
  Launch launch;
  volatile Mailbox* mailbox;
  u64 *saved, *home;
  char *next, *end;
  u64 resume, takes_over, meetings, limit;
};

struct Slot {
  char* address;
  u64 capacity;
};

struct Arena {
  char *next, *end;
  u64 needed;
};

// Gives a slot fresh memory, since other blocks may still be reading what it had.
__device__ __noinline__ bool grow(Slot* slot, Arena* arena, u64 bytes) {
  const u64 capacity = (sc_umax(bytes, 2 * slot->capacity) + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
  char* const start = arena->next;
  const bool fits = capacity <= u64(arena->end - start);
  __syncthreads();
  if (threadIdx.x == 0 && fits) *slot = {start, capacity}, arena->next = start + capacity;
  if (threadIdx.x == 0 && !fits) arena->needed = capacity;
  __syncthreads();
  return fits;
}

DEVICE u64 times(u64 bytes, i64 size) {
  if (size <= 0) return 0;
  return __umul64hi(bytes, size) ? LARGEST_ARRAY : sc_umin(bytes * size, LARGEST_ARRAY);
}

// Takes the first of an allocation's buffers that no interfering register still points to.
template <class T, class... Holders> DEVICE void claim_supplied(T*& array, char* const* buffers, Holders... interfering) {
  char* free = buffers[sizeof...(interfering)];
#pragma unroll
  for (int i = int(sizeof...(interfering)) - 1; i >= 0; i--)
    if ((... && (buffers[i] != (char*)interfering))) free = buffers[i];
  array = (T*)free;
  // Or every access would first have to find out whether it is to shared memory.
  __builtin_assume(__isGlobal(array));
}

// What each block keeps for itself. All blocks have the same in it. A graph has only the copy in device memory.
template <u32 SLOTS, u32 WORDS> struct Replica {
  Slot slots[SLOTS];
  u64 words[WORDS];
  Arena arena;
};

template <u32 SLOTS, u32 WORDS> struct Grid {
  static constexpr u32 KEPT = 2 * SLOTS + WORDS;
  const Visit& visit;
  Replica<SLOTS, WORDS>& own;
  // The barriers of this launch that the region's code asked for, and when it began.
  u64 barriers = 0, start = 0;
  // Its meetings of any kind, and the arrivals of all a grid's blocks at them.
  u32 meetings = 0;
  u64 arrivals = 0;
  bool is_backwards = false;
  // How often a cluster has waited for partial results, and the bytes that each block has sent since.
  u32 deliveries = 0, sent = 0;
  // The iterations of loops that need no meeting.
  u32 unmet = 0;
  // The meetings with only its neighbours.
  u64 nearby = 0;

  // Nothing may still be on its way to a block that has ended.
  DEVICE ~Grid() { if (sent) take_delivery(); }
  DEVICE void take_delivery() { await_delivery(deliveries++, sent), sent = 0; }

  DEVICE bool leads() const { return blockIdx.x == 0 && threadIdx.x == 0; }

  DEVICE void begin() {
    if (RESUMES) start = nanoseconds();
    if (RESUMES && visit.resume && !visit.takes_over) {
      if (!IS_GRAPH) for (u32 i = threadIdx.x; i < KEPT; i += REGION_THREADS) ((u64*)&own)[i] = visit.home[i];
    } else {
      // No array is at these addresses, and no two are the same.
      for (u32 i = threadIdx.x; i < SLOTS; i += REGION_THREADS) own.slots[i] = {(char*)(8 * u64(i + 1)), 0};
      for (u32 i = threadIdx.x; i < WORDS; i += REGION_THREADS) own.words[i] = 0;
    }
    if (threadIdx.x == 0) own.arena = {visit.next, visit.end, 0};
    start_team();
  }

  // Each of a graph's kernel nodes is a launch of its own.
  DEVICE Launch launch(void* scratch = nullptr, void* spill = nullptr, u32 node = 0) const {
    Launch launch = visit.launch;
    if (node) launch.id += node, launch.may_be_cancelled = true;
    launch.scratch = (char*)scratch, launch.workspace = (char*)spill, launch.stop = stop_bit(meetings);
    return launch;
  }

  DEVICE bool arrive() { return ::arrive(visit.launch.context, meetings++, arrivals += all_blocks()); }
  DEVICE bool depart(bool must_stop) const { return ::depart(meetings - 1, must_stop); }
  DEVICE bool meet() { return IS_GRAPH || depart(arrive()); }
  DEVICE bool barrier() { return barriers++, meet(); }

  // A barrier or an all-reduce. `finish` takes the reductions' partial results, and may learn from them that it must stop.
  template <bool ORDERS_MEMORY, class Finish> DEVICE bool barrier(Finish finish) {
    bool must_stop = false;
    if constexpr (ORDERS_MEMORY || TEAM == BLOCK) must_stop = arrive();
    else meetings++;
    // Spinning on the results themselves would do, but is slower in device memory than on one word.
    if (TEAM == GRID && !ORDERS_MEMORY) {
      arrivals += team_blocks();
      if (threadIdx.x == 0) count_arrival<false>(&visit.launch.context->barrier, arrivals);
    }
    take_delivery();
    barriers++, finish(must_stop);
    if (TEAM == CLUSTER && ORDERS_MEMORY) must_stop = !depart(must_stop);
    if (TEAM != BLOCK) return !__syncthreads_or(must_stop);
    __syncthreads();
    return !must_stop;
  }

  // Asking the host takes as long as a short iteration, so the clock picks about one iteration in a hundred for it.
  DEVICE bool is_interrupted(bool surely_asks) const {
    return leads() && (surely_asks || cycles() % 65536 < 512) && visit.mailbox->interrupt;
  }

  // At the start of an iteration. An interrupt stops the team at its next meeting, as a failure does, so a loop that may
  // have none is given one now and then.
  template <bool MEETS> DEVICE bool goes_on() {
    if (IS_GRAPH) return !__syncthreads_or(is_interrupted(false));
    if (!MEETS && ++unmet % 256) return true;
    if (is_interrupted(!MEETS)) stop_team(visit.launch.context, stop_bit(meetings));
    return MEETS || meet();
  }

  DEVICE bool has_time() {
    if (!RESUMES || visit.limit == NO_LIMIT) return true;
    if (IS_GRAPH) return !__syncthreads_or(leads() && nanoseconds() - start >= visit.limit);
    if (leads() && nanoseconds() - start >= visit.limit) stop_team(visit.launch.context, stop_bit(meetings));
    return meet();
  }

  // A phase that has failed comes first.
  template <class... Values> DEVICE bool fail(u32 message, Values... values) {
    return meet() && leads() && launch().fail(0, message, values...);
  }

  // One of a phase's two areas, each with `bytes` for every block.
  template <class T> DEVICE T* area(u32 offset, u32 bytes, u32 which) const {
    return (T*)(visit.launch.workspace + u64(offset + which * bytes) * team_blocks());
  }

  // The post for the next meeting or, `ago`, for the last. Its two areas take turns, since a block may still be reading one.
  DEVICE auto post(u32 offset, u32 bytes, u32 ago) const {
    const u32 number = all_meetings() - ago;
    if constexpr (TEAM == GRID) return GridPost{area<u64>(offset, bytes, number % 2), number, meetings % 2};
    else return SmallPost{own.words + (offset + number % 2 * bytes) * SMALL_TEAM / 8, deliveries, meetings % 2};
  }
  DEVICE auto outgoing(u32 offset, u32 bytes) { return sent += bytes, post(offset, bytes, 0); }
  DEVICE auto incoming(u32 offset, u32 bytes) const { return post(offset, bytes, 1); }

  // Long phases take turns to go backwards, so that each starts with the elements that are still in the cache.
  // A narrow grid mostly has short ones, and so only does that if the compiler knows which they are.
  DEVICE bool turns_back(i64 points) { return (IS_WIDE || (TEAM == GRID && IS_SPECIALISED)) && points > 4 * team_threads() && (is_backwards = !is_backwards); }

  DEVICE bool goes_forwards() { return is_backwards = false; }

  // With those of the visit's earlier launches.
  DEVICE u32 all_meetings() const { return meetings + (RESUMES ? visit.meetings : 0); }

  // As `claim_supplied`, for an allocation whose buffers come from the arena. False if that has no room.
  template <class T, class... Holders> DEVICE bool claim(T*& array, u32 first, u64 bytes, Holders... interfering) {
    // All the slots are fetched at once.
    u32 at = first + sizeof...(interfering);
    Slot slot = own.slots[at];
#pragma unroll
    for (int i = int(sizeof...(interfering)) - 1; i >= 0; i--)
      if (const Slot other = own.slots[first + i]; (... && (other.address != (char*)interfering))) at = first + i, slot = other;
    bytes = sc_umax(bytes, 1ull);
    if (bytes > slot.capacity) {
      if (!grow(own.slots + at, &own.arena, bytes)) return false;
      slot = own.slots[at];
    }
    array = (T*)slot.address;
    __builtin_assume(__isGlobal(array));
    return true;
  }

  template <class T, class... Holders> DEVICE void claim_replica(T*& array, u32 first, u32 words, Holders... interfering) {
    u64* place = own.words + first;
    for (u32 i = 0; i < sizeof...(interfering) && (... || (place == (u64*)interfering)); i++) place += words;
    array = (T*)place;
  }

  // Outside the kernel, a replicated array is known by its copy in device memory.
  template <class T> DEVICE u64 exported(T value) const { return to_word(value); }
  template <class T> DEVICE u64 exported(T* array) const {
    const u64 offset = u64(array) - u64(&own);
    return offset < 8 * KEPT ? u64(visit.home) + offset : u64(array);
  }

  template <class T> DEVICE void import(T& value, u64 word) const { value = from_word<T>(word); }
  template <class T> DEVICE void import(T*& array, u64 word) const {
    const u64 offset = word - u64(visit.home);
    array = offset < 8 * KEPT ? (T*)((char*)&own + offset) : (T*)word;
  }

  // Ends the launch, and is true in the one thread that must then write the registers. All blocks have the same scalars
  // and replicas, so one block's copy is the whole state. To hand back is to save that with the checkpoint's number:
  // the next launch goes through the code doing nothing until it comes to that checkpoint, and restores it there.
  DEVICE bool leave(u32 status, u32 exit) {
    const u32 counted = all_meetings();
    if (sent) take_delivery();
    // No block is still reading what was saved the last time.
    if (RESUMES) meet();
    __syncthreads();
    if (!IS_GRAPH && blockIdx.x == 0)
      for (u32 i = threadIdx.x; i < KEPT; i += REGION_THREADS) visit.home[i] = ((u64*)&own)[i];
    if (!leads()) return false;
    volatile Mailbox* mailbox = visit.mailbox;
    mailbox->status = status, mailbox->exit = exit, mailbox->needed = own.arena.needed;
    mailbox->next = u64(own.arena.next), mailbox->meetings = counted, mailbox->barriers = barriers;
    return true;
  }
};

extern "C" __device__ void cudaGraphSetConditional(u64 handle, u32 value);

constexpr u32 STOPPED = 0xffffffffu;

template <int CONDITIONS> struct GraphNode {
  void* state;
  // Host memory.
  const volatile u64* entry;
  u64 blocks, conditions[CONDITIONS];
};

// Takes what the launcher has left. True in the one thread that must then set the inputs, if they are new.
template <class State> DEVICE bool enter_graph(State& state, const volatile u64* entry) {
  for (u32 i = threadIdx.x; i < sizeof(state.entry) / 8; i += REGION_THREADS) {
    const u64 word = entry[i];
    memcpy((u64*)&state.entry + i, &word, 8);
  }
  __syncthreads();
  if (threadIdx.x != 0) return false;
  state.resume = state.entry.visit.resume, state.barriers = 0;
  return state.resume == 0;
}
