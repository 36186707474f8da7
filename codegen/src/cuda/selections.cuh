// Updates under a lock whose operator only selects, as one that keeps the least value and its index does.

DEVICE void order_in_block() { asm volatile("fence.acq_rel.cta;" ::: "memory"); }
DEVICE void order_in_grid() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
#if __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1208
DEVICE void order_loads_in_grid() { asm volatile("fence.acquire.gpu;" ::: "memory"); }
#else
DEVICE void order_loads_in_grid() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }
#endif

// Most values change nothing, and then never will, so those need no lock. `decide` reads a bin and says whether it changes. It has
// seen the whole of one state if the lock's count was even and has stayed the same. `store` then writes the new one.
template <bool IN_BLOCK, class Decide, class Store> DEVICE void select_under(u32* lock, Decide decide, Store store) {
  auto order = [] { IN_BLOCK ? order_in_block() : order_in_grid(); };
  auto order_loads = [] { IN_BLOCK ? order_in_block() : order_loads_in_grid(); };
  for (bool done = false; !done;) {
    const u32 count = *(volatile u32*)lock;
    order_loads();
    const bool changes = decide();
    order_loads();
    if (count % 2 || *(volatile u32*)lock != count || (changes && atomicCAS(lock, count, count + 1) != count)) continue;
    if (changes) {
      order();
      store();
      order();
      atomicExch(lock, count + 2);
    }
    done = true;
  }
}
