// Updates under a lock whose operator only selects, as one that keeps the least value and its index does.

DEVICE void order_loads() { asm volatile("fence.acq_rel.gpu;" ::: "memory"); }

// Most values change nothing, and then never will, so those need no lock. `decide` reads a bin and says whether it changes. It has
// seen the whole of one state if the lock's count was even and has stayed the same. `store` then writes the new one.
template <class Decide, class Store> DEVICE void select_under(u32* lock, Decide decide, Store store) {
  for (bool done = false; !done;) {
    const u32 count = *(volatile u32*)lock;
    order_loads();
    const bool changes = decide();
    order_loads();
    if (count % 2 || *(volatile u32*)lock != count || (changes && atomicCAS(lock, count, count + 1) != count)) continue;
    if (changes) {
      order_loads();
      store();
      order_loads();
      atomicExch(lock, count + 2);
    }
    done = true;
  }
}
