// How a region's team shares the points of each kind of phase.

// Calls `batch` with the first point of each of the thread's batches. A thread has the same points in either direction.
template <int BATCH, class Point, class Batch> DEVICE void for_batches(Point count, bool backwards, Batch batch) {
  Point point = team_thread(), step = BATCH * team_threads();
  if (backwards && point < count) point += (count - 1 - point) / step * step, step = -step;
#pragma unroll 1
  for (; as_unsigned(point) < as_unsigned(count); point += step) batch(point);
}

// A phase that counts in 32 bits touches an element for each point, so a point past the limit would have failed.
template <class Point> DEVICE Point counted(i64 count) { return clamped<Point>(sizeof(Point) == 4 ? sc_smin(count, i64(COMPACT_LIMIT)) : count); }

template <class K> PHASE void divide_threads(const K k, bool backwards = false) {
  typedef typename K::Point Point;
  const Point count = counted<Point>(k.count());
  Room rooms[K::ROOMS + 1];
  for_batches<K::BATCH>(count, backwards, [&](Point point) { run_batch<K::BATCH>(k, rooms, point, Point(team_threads()), count); });
}

template <class K> PHASE void divide_blocks(const K k) { run_blocks(k); }

// The last block to end a phase empties the heap. A barrier stands before the next phase that uses it.
DEVICE void leave_heap(Context* context) {
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence();
  if (atomicAdd(&context->heap_leavers, 1ull) + 1 != gridDim.x) return;
  atomicExch(&context->heap_used, 0ull), atomicExch(&context->heap_leavers, 0ull), atomicAdd(&context->heap_round, 1ull);
}

template <class K> DEVICE bool repeat_threads(const K& k) {
  __syncthreads();
  return __syncthreads_and(threadIdx.x >= k.count() || k.thread(threadIdx.x, nullptr, [] {}));
}
