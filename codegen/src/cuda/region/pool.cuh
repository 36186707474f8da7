// A dynamic region's arrays: handles that count their holders, the memory behind them, and when each was last touched. Each
// block has its own copy, in which one thread takes the same steps as in all the others.

// Who touches an array: only the first block, each thread its own elements, or anyone. Only the last needs a barrier when
// the same happens again.
enum Reach : u32 { LEADER, OWNERS, ANYONE };

struct alignas(16) Range {
  char *start, *end;
};

struct alignas(16) Array {
  Range room;
  // The last read and the last write, each as four times the barriers before it, plus its reach.
  u32 holders, read, written, next;
};

// The first two arrays stand for none, and for the partial results and the heap that phases take turns with.
constexpr u32 WORKSPACE = 1, FIRST_ARRAY = 2;
// As in the host's pool, a smaller array keeps its room for the next of its class. There are two in each power of two.
constexpr u32 LARGE_BYTES = 1 << 20, CLASSES = 40;

DEVICE u32 class_of(u32 bytes) { return 2 * exponent_of(bytes) + (bytes >> exponent_of(bytes) - 1 & 1); }

struct alignas(16) Pool {
  // The tables start on the chip, and move to the arena if they outgrow that.
  Array* arrays;
  Range* free;
  u32 capacity, used, ranges, barriers;
  // Lists of arrays: those that have no room, and those whose room is free from the next barrier on.
  u32 unused, released;
  // The last part of the arena, and how far that has been used.
  char *end, *highest;
  // The bytes that it has lacked.
  u64 needed;

  // The free ranges are in order, and none touches the next.
  DEVICE void give(Range room) {
    u32 at = 0;
    for (u32 last = ranges; at < last;)
      if (const u32 middle = (at + last) / 2; free[middle].start < room.start) at = middle + 1;
      else last = middle;
    const bool joins_last = at > 0 && free[at - 1].end == room.start, joins_next = at < ranges && free[at].start == room.end;
    if (joins_last) free[at - 1].end = joins_next ? free[at].end : room.end;
    if (joins_last && joins_next) drop_range(at);
    if (joins_last) return;
    if (joins_next) return void(free[at].start = room.start);
#pragma unroll 1
    for (u32 i = ranges++; i > at; i--) free[i] = free[i - 1];
    free[at] = room;
  }

  DEVICE void drop_range(u32 at) {
#pragma unroll 1
    for (ranges--; at < ranges; at++) free[at] = free[at + 1];
  }

  // With a gap at its end, so that no array lies in two parts.
  DEVICE void extend(Range part) {
    end = part.end, highest = part.start;
    if (const u64 bytes = end - highest; bytes > ARENA_ALIGNMENT) give({highest, highest + (bytes - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT});
  }

  // The first room that is large enough. A compact build leaves a longer array to a general one.
  DEVICE Range take(u64 bytes) {
    needed = bytes;
#pragma unroll 1
    for (u32 at = 0; at < ranges && (!IS_COMPACT || bytes < COMPACT_LIMIT); at++) {
      const Range range = free[at], room = {range.start, range.start + bytes};
      if (u64(range.end - range.start) < bytes) continue;
      if (room.end == range.end) drop_range(at);
      else free[at].start = room.end;
      if (room.end > highest && room.end <= end) highest = room.end;
      return room;
    }
    return {};
  }

  DEVICE bool grow_tables() {
    const u64 each = (2ull * capacity * (sizeof(Array) + sizeof(Range)) + ARENA_ALIGNMENT - 1) / ARENA_ALIGNMENT * ARENA_ALIGNMENT;
    char* const room = take(each * gridDim.x).start;
    if (!room) return false;
    Array* const more = (Array*)(room + each * blockIdx.x);
    Range* const wider = (Range*)(more + 2 * capacity);
#pragma unroll 1
    for (u32 i = 0; i < capacity; i++) more[i] = arrays[i], wider[i] = free[i];
    arrays = more, free = wider, capacity *= 2;
    return true;
  }

  // Zero if there is no room. `spares` has the list of each class.
  DEVICE u32 allocate(u64 bytes, u32* spares) {
    const u64 step = sc_umax(bytes < LARGE_BYTES ? u64(power_below(bytes) / 2) : 0, ARENA_ALIGNMENT);
    bytes = sc_umax(bytes, 1ull) + step - 1 & ~(step - 1);
    if (const u32 id = bytes < LARGE_BYTES ? spares[class_of(bytes)] : 0) return spares[class_of(bytes)] = arrays[id].next, keep(id);
    const bool is_full = (!unused && used == capacity) || ranges + 2 >= capacity;
    const Range room = is_full && !grow_tables() ? Range{} : take(bytes);
    if (!room.start) return 0;
    const u32 id = unused ? unused : used++;
    if (unused) unused = arrays[id].next;
    arrays[id] = {room, 1};
    return id;
  }

  // An array of the host's, which is never freed.
  DEVICE u32 adopt(void* address) {
    for (u32 id = FIRST_ARRAY; id < used; id++)
      if (arrays[id].room.start == address) return keep(id);
    arrays[used] = {{(char*)address, (char*)address}, 2};
    return used++;
  }

  DEVICE u32 keep(u32 id) { return arrays[id].holders++, id; }

  DEVICE void release(u32 id, u32* spares) {
    const Array array = arrays[id];
    arrays[id].holders = array.holders - 1;
    if (!id || array.holders > 1) return;
    if (array.read / 4 != barriers && array.written / 4 != barriers) retire(id, array.room, spares);
    else arrays[id].next = released, released = id;
  }

  DEVICE void retire(u32 id, Range room, u32* spares) {
    if (const u64 bytes = room.end - room.start; bytes < LARGE_BYTES) arrays[id].next = spares[class_of(bytes)], spares[class_of(bytes)] = id;
    else give(room), arrays[id].next = unused, unused = id;
  }

  // For a barrier that comes before any further step.
  DEVICE void note_barrier(u32* spares) {
    barriers = barriers == ~0u / 4 ? 1 : barriers + 1;
    while (const u32 id = released) released = arrays[id].next, retire(id, arrays[id].room, spares);
  }

  DEVICE bool clashes(u32 last, Reach reach) const { return last / 4 == barriers && (last % 4 != reach || reach == ANYONE); }

  // Notes an access, and says whether it must wait for one since the last barrier.
  DEVICE bool touch(u32 id, Reach reach, bool reads, bool writes) const {
    const u32 read = arrays[id].read, written = arrays[id].written;
    const bool after_read = clashes(read, reach), after_write = clashes(written, reach);
    if (reads) arrays[id].read = 4 * barriers + (after_read ? ANYONE : reach);
    if (writes) arrays[id].written = 4 * barriers + (after_write ? ANYONE : reach);
    return after_write || (writes && after_read);
  }
};
