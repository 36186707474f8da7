// A thread for each point. Any grid computes the same.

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
  const u32 block = k.launch.goes_back ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const Point first = Point(block) * blockDim.x + threadIdx.x, step = all_threads(), count = clamped<Point>(k.count());
  Room rooms[K::ROOMS + 1];
#pragma unroll 1
  for (Point point = first; point < count; point += K::BATCH * step) run_batch<K::BATCH>(k, rooms, point, step, count);
}
