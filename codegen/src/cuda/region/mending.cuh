// Where the code for an edge is long, every cell of a tile runs the interior's. Each warp then shares out those for which that
// was wrong, one to a lane, so that it goes through the long code once and not once for each row.

template <class G> struct Mender {
  const Strip<G, false>& own;
  // A bit for each of this thread's cells that is wrong, how many such cells the lanes before it have, and how many all have.
  const u32 wrong;
  u32 before = 0, count = 0;
  // The number of the first lane's cell in this round, and where this lane's is from.
  u32 first = -WARP, lane, row;
  // A strip that starts with that cell.
  Strip<G, false> strip;

  DEVICE Mender(const Strip<G, false>& own, u32 failed) : own(own), wrong(own.exists() ? failed : 0) {
    if (!__any_sync(WHOLE_WARP, wrong)) return;
#pragma unroll
    for (int at = 0; at < G::ROWS; at++) {
      const u32 lanes = __ballot_sync(WHOLE_WARP, wrong >> at & 1);
      before += __popc(lanes & ((1u << threadIdx.x % WARP) - 1)), count += __popc(lanes);
    }
  }

  // Starts a round, if there is another.
  DEVICE bool next() {
    if ((first += WARP) >= count) return false;
    const u32 number = min(first + threadIdx.x % WARP, count - 1);
    lane = 0;
#pragma unroll
    for (u32 step = WARP / 2; step > 0; step /= 2) lane += __shfl_sync(WHOLE_WARP, before, lane + step) <= number ? step : 0;
    u32 rows = __shfl_sync(WHOLE_WARP, wrong, lane);
    const u32 skipped = number - __shfl_sync(WHOLE_WARP, before, lane);
#pragma unroll
    for (int at = 1; at < G::ROWS; at++) rows &= at <= skipped ? rows - 1 : rows;
    row = __ffs(rows) - 1, strip = from_lane_number(own, lane);
    strip.first[G::ALONG] += row, strip.at += row * stride_of<G>(G::ALONG, &Axis::side), strip.owned = strip.owned >> row & 1, strip.margins = 0;
    __syncwarp();
    return true;
  }

  DEVICE bool has_cell() const { return first + threadIdx.x % WARP < count; }

  template <class T> DEVICE T borrow(const T* field) const {
    T value{};
#pragma unroll
    for (int at = 0; at < G::ROWS; at++)
      if (const T other = from_lane_number(field[at], lane); at == row) value = other;
    return value;
  }

  template <class T> DEVICE void give_back(T* field, T value) const {
#pragma unroll
    for (int at = 0; at < G::ROWS; at++) {
      const u32 mender = before + __popc(wrong & ((1u << at) - 1)) - first;
      if (const T other = from_lane_number(value, mender % WARP); wrong >> at & 1 && mender < WARP) field[at] = other;
    }
  }
};
