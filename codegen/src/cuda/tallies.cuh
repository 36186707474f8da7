// A block's own copy of a buffer that a launch only adds to. With no `length`, it has none.

struct Tally {
  u32 offset, length;

  // Adding it changes no bit, not even of a negative zero.
  template <class T> static DEVICE T nothing() { return -T(0); }
  template <class T> DEVICE T* copy() const { return (T*)(shared_memory + offset); }

  template <class T> static DEVICE void add_at(T* place, T value) { atomic_add(place, value); }
  static DEVICE void add_at(f32* place, f32 value) { add_float(place, value); }
  static DEVICE void add_at(f64* place, f64 value) { add_float(place, value); }
  // Shared memory has no instruction for this, so the threads of a warp must not compete for one place there either.
  template <class T> static DEVICE void add_float(T* place, T value) {
    if (aggregate(place, value, sum_of<T>)) atomicAdd(place, value);
  }

  template <class T> DEVICE void add(T* buffer, i64 position, T value) const {
    if (length) add_at(copy<T>() + position, value);
    else add_at(buffer + position, value);
  }

  template <class T> DEVICE bool clear(T*) const {
    for (u32 i = threadIdx.x; i < length; i += blockDim.x) copy<T>()[i] = nothing<T>();
    return length > 0;
  }

  template <class T> DEVICE void hand_in(T* buffer) const {
    for (u32 i = threadIdx.x; i < length; i += blockDim.x)
      if (const T sum = copy<T>()[i]; to_word(sum) != to_word(nothing<T>())) add_at(buffer + i, sum);
  }
};

template <class K> DEVICE void with_tallies(const K& k, void run(const K&)) {
  const bool has_any = k.clear_tallies();
  if (has_any) __syncthreads();
  run(k);
  if (has_any) __syncthreads(), k.hand_in_tallies();
}
