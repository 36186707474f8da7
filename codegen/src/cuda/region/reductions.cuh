// How a region's team shares a reduction.

template <class K> DEVICE void repeat_reduce(const K& k) {
  __syncthreads();
  const Order order = order_of(k);
  const u32 warps = min(order.rows, REGION_WARPS);
  auto total = fold_rows<1>(k, 0, k.length(), order, threadIdx.x / WARP, warps);
  if (warps > 1) total = fold_warps<REGION_THREADS>(k, total, warps, threadIdx.x < WARP);
  if (threadIdx.x == 0) k.store(0, 0, total);
  __syncthreads();
}

template <class K> PHASE void divide_reduce(const K k, typename K::Tuple* partials, u32* finished) {
  reduce_segments<REGION_THREADS>(k, team_blocks(), team_thread(), partials, finished);
}

template <class K> PHASE void divide_contraction(const K k, typename K::Sum* partials, u32* finished) {
  contract_small_tiles<REGION_THREADS>(k, team_blocks(), partials, finished);
}

// Gives a warp's first lane the total of its threads' own points. Unless the operator is free, the team has a power of two of
// blocks, and no more warps than there can be rows. So a warp's points are whole rows, and a block's are a subtree.
template <class K> DEVICE typename K::Tuple fold_own_points(const K& k, bool backwards) {
  typedef typename K::Point Point;
  const Point count = counted<Point>(k.count());
  if constexpr (K::IS_FREE) {
    auto total = k.neutral();
    if constexpr (K::OVERLAPS) for_batches<K::BATCH>(count, backwards, [&](Point point) { fold_batch<1>(k, &total, 0, point, Point(team_threads()), count); });
    else fold_elements<1>(k, &total, 0, Point(team_thread()), Point(team_threads()), count);
    return fold_warp(k, total);
  } else {
    constexpr u32 OWN = !K::OVERLAPS || IS_WIDE ? 1 : TEAM == GRID ? 2 : 4;
    return fold_rows<(OWN < K::BATCH ? OWN : K::BATCH)>(k, 0, count, order_of(k), team_thread() / WARP, team_threads() / WARP);
  }
}

// How many of `most` partial results count, if each `step`th row of the tree goes to one of them. If the operator is free,
// only a specialised build asks, since the others would pay more for the question than they could gain.
template <class K> DEVICE u32 busy(const K& k, u32 step, u32 most) {
  if (!K::IS_FREE) return min(most, order_of(k).rows + step - 1 >> exponent_of(step));
  return IS_SPECIALISED ? min(most, power_above((order_of(k).rows + step - 1) / step)) : most;
}

// Leaves a partial result for each block of the team or, if that is one block, for each warp.
template <class K, class Post, class T> DEVICE void post_total(const K& k, Post post, T total) {
  if constexpr (TEAM != BLOCK) {
    total = fold_warps<REGION_THREADS>(k, total, busy(k, team_blocks(), REGION_WARPS), threadIdx.x < WARP);
    if (threadIdx.x < WARP) post.send(total);
  } else if (threadIdx.x % WARP == 0) {
    ((T*)post.words)[threadIdx.x / WARP] = total;
  }
}

template <class K, class Post> PHASE void begin_reduce(const K k, Post post, bool backwards) { post_total(k, post, fold_own_points(k, backwards)); }

// The subtree of every `step`th block from `first`, of which there are at most `MOST`. Only the first `count` have rows, but
// all may ask to stop.
template <u32 MOST, u32 BATCH, bool HAVE_ARRIVED, class K>
DEVICE typename K::Tuple receive_tree(const K& k, GridPost post, u32 first, u32 step, u32 count, bool& must_stop) {
  if constexpr (MOST <= BATCH) {
    typename K::Tuple values[MOST];
#pragma unroll
    for (u32 i = 0; i < MOST; i++) values[i] = k.neutral();
    post.receive<HAVE_ARRIVED>(values, first, step, team_blocks(), must_stop);
    return fold_tree<MOST>(k, values, (count + step - 1 - first) / step);
  } else {
    const auto left = receive_tree<MOST / 2, BATCH, HAVE_ARRIVED>(k, post, first, 2 * step, count, must_stop);
    const auto right = receive_tree<MOST / 2, BATCH, HAVE_ARRIVED>(k, post, first + step, 2 * step, count, must_stop);
    return first + step < count ? combine(k, left, right) : left;
  }
}

template <bool HAVE_ARRIVED, class K> DEVICE typename K::Tuple receive_all(const K& k, GridPost post, bool& must_stop) {
  typedef typename K::Tuple T;
  // A word with its stamp takes two registers.
  constexpr u32 ROOM = (HAVE_ARRIVED ? 160 : 80) / (IS_WIDE ? 2 : 1), FITTING = ROOM / sizeof(T);
  constexpr u32 BATCH = FITTING < 1 ? 1 : FITTING < 5 ? FITTING : 5;
  if constexpr (K::IS_FREE) {
    T total = k.neutral();
#pragma unroll 1
    for (u32 done = 0; done < team_blocks(); done += BATCH * WARP) {
      T batch[BATCH];
#pragma unroll
      for (u32 i = 0; i < BATCH; i++) batch[i] = k.neutral();
      post.receive<HAVE_ARRIVED>(batch, done + threadIdx.x, WARP, team_blocks(), must_stop);
#pragma unroll
      for (u32 i = 0; i < BATCH; i++) total = combine(k, total, batch[i]);
    }
    return fold_warp(k, total, busy(k, 1, WARP));
  } else {
    constexpr u32 MOST = LEAVES / (SMALL_TEAM * WARP) / WARP / (IS_WIDE ? 1 : 2);
    const u32 count = busy(k, 1, team_blocks());
    return fold_halves(k, receive_tree<MOST, BATCH, HAVE_ARRIVED>(k, post, threadIdx.x, WARP, count, must_stop), min(count, WARP));
  }
}

template <bool, class K> DEVICE typename K::Tuple receive_all(const K& k, SmallPost post, bool& must_stop) {
  typedef typename K::Tuple T;
  if constexpr (TEAM == BLOCK) return fold_stored<REGION_WARPS>(k, busy(k, 1, REGION_WARPS), [&](u32 warp) { return ((const T*)post.words)[warp]; });
  must_stop |= threadIdx.x < team_blocks() && post.asks_to_stop<T>(threadIdx.x);
  return fold_stored<SMALL_TEAM>(k, busy(k, 1, team_blocks()), [&](u32 block) { return post.result<T>(block); });
}

// Every block combines the partial results for itself. One warp is quicker than all, which would have to meet twice more.
template <bool ORDERS_MEMORY, class K, class Post> DEVICE void finish_reduce(const K& k, Post post, bool& must_stop) {
  if (threadIdx.x >= WARP) return;
  __syncwarp();
  const auto total = receive_all<ORDERS_MEMORY>(k, post, must_stop);
  if (threadIdx.x == 0) k.store(0, 0, total);
}
