// Interprets the host's code in a dynamic region. `steps.rs` makes that code, and says what each operation does. One thread
// of each block goes through it, until its block has something to do. As C++ it would take far longer to compile, and would
// not fit the instruction cache.

typedef unsigned short Item;

struct alignas(8) Step {
  Item operation, a, b, dst;
  DEVICE u32 target() const { return b | dst << 16; }
};

// What the block does next.
enum Command : u32 { GO_ON, END, ASK_FOR_ROOM, PAUSE, FAIL, FIRST_PHASE };

// The functions of the phases would each take a copy of a kernel's parameter.
__shared__ Visit dynamic_visit;
__shared__ __align__(16) Replica<1, 1> dynamic_replica;

DEVICE Grid<1, 1> grid_after(u32 meetings) { return {dynamic_visit, dynamic_replica, 0, 0, meetings, u64(meetings) * gridDim.x}; }

template <class T> DEVICE T* in_device_memory(u64 address) {
  T* const array = (T*)address;
  __builtin_assume(__isGlobal(array));
  return array;
}

// `P` has the program's steps and arithmetic, and the sizes of all this.
template <class P> struct Machine {
  Pool pool;
  u32 place, command, must_meet;
  // Whether a phase since the last barrier may have failed.
  u32 is_in_doubt, depth, frame, turns, message, values, spares[CLASSES];
  // The parameters of a phase, the arguments or the results of a call, or the values of a failure.
  u64 words[P::WORDS], r[P::REGISTERS];
  Step own_steps[P::IS_ON_CHIP ? P::STEPS : 1];
  Array own_arrays[P::CAPACITY];
  Range own_free[P::CAPACITY];

  // Called by all threads.
  DEVICE void begin(Range part) {
    for (u32 i = threadIdx.x; P::IS_ON_CHIP && i < P::STEPS; i += REGION_THREADS) own_steps[i] = P::steps()[i];
    if (threadIdx.x > 0) return;
    if (pool.capacity == 0) pool.capacity = P::CAPACITY, pool.used = FIRST_ARRAY, pool.barriers = 1;
    if (pool.capacity == P::CAPACITY) pool.arrays = own_arrays, pool.free = own_free;
    if (pool.end != part.end) pool.extend(part);
  }

  // Notes the accesses of a phase, and says whether it must wait for a barrier.
  DEVICE bool lend(const Pool& pool, const Item* items, u32 buffers, bool is_alone, bool takes_workspace) {
    bool must_wait = takes_workspace && pool.touch(WORKSPACE, ANYONE, false, true);
#pragma unroll 1
    for (u32 i = 0; i < buffers; i++) {
      const Step loan = ((const Step*)items)[i];
      const u32 id = r[loan.dst];
      words[i] = u64(pool.arrays[id].room.start);
      must_wait |= pool.touch(id, is_alone ? LEADER : r[loan.operation] ? ANYONE : OWNERS, loan.a, loan.b);
    }
    return must_wait;
  }

  DEVICE u32 step() {
    Pool pool = this->pool;
    const Step* const steps = P::IS_ON_CHIP ? own_steps : P::steps();
    u32 at = place, next = GO_ON;
    bool meets = false, lends_again = false;
    for (;;) {
      const Step step = steps[at++];
      const Item* const items = (const Item*)(steps + at);
      const u64 a = r[step.a];
      if (step.operation >= FIRST_COMPUTE) {
        r[step.dst] = P::compute(step.operation - FIRST_COMPUTE, a, r[step.b], r[items[1]]);
        continue;
      }
      // Each case goes on to the next step, or else breaks for a barrier. It has then set `at` back if it is to be done again.
      switch (step.operation) {
        case OPERAND: continue;
        case JUMP: at = step.target(); continue;
        case UNLESS: at = from_word<bool>(a) ? at : step.target(); continue;
        case SET: r[step.dst] = a; continue;
        case TIMES: r[step.dst] = times(a, r[step.b]); continue;
        case CALL: r[step.a] = at, at = step.target(), depth++; continue;
        case RETURN: at = a, depth--; continue;
        case KEEP: words[step.dst] = pool.keep(a); continue;
        case COPY: words[step.dst] = a; continue;
        case TAKE: r[step.dst] = words[step.b]; continue;
        case SHARE: case HOLD: case RELEASE:
          r[step.a] = step.operation == SHARE ? pool.keep(r[step.b]) : step.operation == HOLD ? words[step.b] : 0;
          pool.release(a, spares);
          continue;
        case ALLOCATE:
          if ((r[step.dst] = pool.allocate(times(a, r[step.b]), spares))) continue;
          // A barrier may free enough.
          at--, next = pool.released ? GO_ON : ASK_FOR_ROOM;
          break;
        case LOAD:
          if (!is_in_doubt && !pool.touch(a, TEAM == BLOCK ? LEADER : ANYONE, true, false)) {
            const char* const element = in_device_memory<char>(u64(pool.arrays[a].room.start)) + r[step.b] * items[2];
            r[step.dst] = items[2] == 8 ? *(u64*)element : items[2] == 4 ? *(u32*)element : items[2] == 2 ? *(Item*)element : *(unit*)element;
            continue;
          }
          at--;
          break;
        case DESCEND:
          if (depth < CALL_DEPTH) continue;
          [[fallthrough]];
        case FAILURE:
          message = step.target(), values = a, next = FAIL;
          break;
        case PUSH: {
          // Every block writes the same words into a frame, so one copy does.
          u64* const own = in_device_memory<u64>(u64(pool.arrays[a].room.start));
          pool.touch(a, ANYONE, false, true), own[step.b] = frame, frame = a, r[step.a] = 0;
          for (u32 i = 0; i < step.b; i++) own[i] = words[i];
          continue;
        }
        case POP: {
          const u64* const own = in_device_memory<u64>(u64(pool.arrays[frame].room.start));
          pool.touch(frame, ANYONE, true, false), r[step.a] = frame, frame = own[step.b];
          for (u32 i = 0; i < step.b; i++) words[step.dst + i] = own[i];
          continue;
        }
        case TURN:
          if (++turns % 256 && dynamic_visit.limit == NO_LIMIT) continue;
          next = PAUSE;
          break;
        case START: {
          const Step facts = steps[at], counts = steps[at + 1];
          const u32 buffers = counts.a, scalars = counts.b, start = at;
          const u64 points = times(times(1, a), sc_smax(i64(r[step.b]), i64(counts.dst)));
          at += 2 + buffers + (scalars + 3) / 4;
          if (points == 0) continue;
          // The first block is done with a few points before the others would have met.
          const bool is_alone = TEAM == BLOCK || points <= facts.a;
          if ((lend(pool, items + 8, buffers, is_alone, facts.dst > is_alone) || is_in_doubt) && !lends_again) {
            pool.note_barrier(spares), at = start - 1, is_in_doubt = false, meets = lends_again = true;
            continue;
          }
          is_in_doubt = facts.b;
          if (is_alone && blockIdx.x != 0) {
            if (meets) goto done;
            continue;
          }
          for (u32 i = 0; i < scalars; i++) words[buffers + i] = r[items[8 + 4 * buffers + i]];
          working_blocks = is_alone ? 1 : gridDim.x, next = FIRST_PHASE + step.dst;
          goto done;
        }
        default: next = END;
      }
      pool.note_barrier(spares), is_in_doubt = false, meets = true;
      break;
    }
  done:
    this->pool = pool, place = at, must_meet = meets;
    return next;
  }

  // An array is its address and then its size, which is zero if it is the host's.
  DEVICE void output(volatile u64* place, u32 id) const {
    const Range room = pool.arrays[id].room;
    place[0] = u64(room.start), place[1] = room.end - room.start;
  }
};

// `P::run` takes a phase and the team's meetings so far, and gives them afterwards, or else `STOPPED`.
template <class P> DEVICE void run_dynamic(const P& program) {
  Machine<P>& machine = *(Machine<P>*)(shared_memory + P::OFFSET);
  const Visit& visit = program.visit;
  if (threadIdx.x == 0) dynamic_visit = visit;
  Grid<1, 1> grid{visit, dynamic_replica};
  u64* const home = visit.home + sizeof(dynamic_replica) / 8;
  for (u32 i = threadIdx.x; i < sizeof(machine) / 8; i += REGION_THREADS) ((u64*)&machine)[i] = visit.resume ? home[i] : 0;
  grid.begin();
  machine.begin({visit.next, visit.end});
  if (threadIdx.x == 0 && !visit.resume) program.enter(machine);
  for (;;) {
    __syncthreads();
    if (threadIdx.x == 0) machine.command = machine.step();
    __syncthreads();
    const u32 command = machine.command;
    if (machine.must_meet && !(grid.template goes_on<true>() && grid.barrier())) return;
    if (command >= FIRST_PHASE) {
      if ((grid.meetings = P::run(command - FIRST_PHASE, grid.meetings)) == STOPPED) return;
      grid.arrivals = u64(grid.meetings) * gridDim.x;
    } else if (command == FAIL) {
      const Launch& launch = visit.launch;
      if (grid.leads()) report_failure(launch.context, launch.call, launch.id, 0, 0, machine.message, machine.words, machine.values);
      return;
    } else if (command == END || command == ASK_FOR_ROOM || (command == PAUSE && (grid.meetings >> 31 || !grid.has_time()))) {
      // A pause also starts the count of meetings afresh, before it can overflow.
      if (threadIdx.x == 0) dynamic_replica.arena = {machine.pool.highest, visit.end, machine.pool.needed};
      for (u32 i = threadIdx.x; command != END && blockIdx.x == 0 && i < sizeof(machine) / 8; i += REGION_THREADS) home[i] = ((u64*)&machine)[i];
      if (grid.leave(command == END ? DONE : command == PAUSE ? PAUSED : NEEDS_ROOM, 1) && command == END) P::finish(machine, visit.mailbox->outputs);
      return;
    }
  }
}
