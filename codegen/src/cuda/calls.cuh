// Lends the list that this thread shares with a few others to `work`. What it held before the heap was last emptied is gone.
template <class Work> DEVICE void with_spares(const Launch& launch, Work work) {
  SpareList* const shared = &launch.context->spares[own_thread() % SPARE_LISTS];
  holding(&shared->lock, [&] {
    volatile SpareList& list = *shared;
    const u64 round = *(volatile u64*)&launch.context->heap_round;
    if (list.launch != launch.id || list.round != round) list.launch = launch.id, list.round = round, list.first = nullptr;
    work(list);
    return true;
  });
}

// The frames of one thread's recursion. The first are in its local memory, which the driver sets aside for every
// thread that the card can hold, and so must be few. A deeper recursion moves to the heap, and doubles there. At its
// end it leaves that memory for the next, so the heap holds frames for each thread, and not for each point.
template <class Frame> struct CallStack {
  static constexpr i64 BYTES = sizeof(Frame), LOCAL = BYTES > 1024 ? 1 : BYTES > 16 ? 1024 / BYTES : BYTES > 8 ? 64 : 512 / BYTES;
  Frame local[LOCAL];
  Frame* frames = local;
  i64 room = LOCAL, depth = 0;

  DEVICE bool push(const Launch& launch, i64 point, u32 too_deep) {
    if (depth == CALL_DEPTH_LIMIT) return launch.fail(point, too_deep);
    if (depth == room && !grow(launch, point)) return false;
    depth++;
    return true;
  }

  DEVICE bool grow(const Launch& launch, i64 point) {
    const i64 wanted = 2 * room * BYTES;
    Spare* piece = nullptr;
    // One that is too small is dropped, so the lists come to hold those that are large enough.
    with_spares(launch, [&](volatile SpareList& list) {
      if ((piece = list.first)) list.first = ((volatile Spare*)piece)->next;
    });
    i64 bytes = piece ? ((volatile Spare*)piece)->bytes : 0;
    if (bytes < wanted) {
      u64* words;
      i64 none = -1;
      if (!launch.reserve(point, words, none, (i64(sizeof(Spare)) + wanted + 7) / 8)) return false;
      piece = (Spare*)words, piece->bytes = bytes = wanted;
    }
    Frame* const moved = (Frame*)(piece + 1);
    for (i64 i = 0; i < depth; i++) moved[i] = frames[i];
    frames = moved, room = bytes / BYTES;
    return true;
  }

  DEVICE void finish(const Launch& launch) {
    if (room == LOCAL) return;
    Spare* const piece = (Spare*)frames - 1;
    with_spares(launch, [&](volatile SpareList& list) { piece->next = list.first, list.first = piece; });
  }

  DEVICE Frame& top() { return frames[depth - 1]; }
  DEVICE const Frame& popped() const { return frames[depth]; }
};
