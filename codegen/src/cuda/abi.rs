//! What generated kernels and their launcher agree on. `context.cuh` has the device's side.
//!
//! A kernel takes one struct of 64-bit words: a [`Launch`], its parameters in order, the [`reciprocal`] of
//! those that it divides by, and its [`super::Geometry::tallies`]. A persistent kernel takes a [`Visit`], then its region's inputs, and the
//! buffers that the launcher supplies.

use crate::plan::{Region, Shape, Team};

/// The threads in a warp.
pub const WARP: u32 = crate::target::Target::WARP;
/// The threads in a block, unless the kernel says otherwise.
pub const THREADS: u32 = 256;
/// The most threads in a block.
pub const MOST_THREADS: u32 = 1024;
/// The most elements in a buffer, and points in a kernel, of a [`super::Build::Compact`].
pub const COMPACT_LIMIT: u64 = 1 << 30;
/// The most threads among which a reduction's elements are dealt out. Its bits depend on this, so it is the same on all cards.
pub const LEAVES: u64 = 1 << 17;
/// The slots for the totals of an ordered scan's tiles in a region. They are more than twice the blocks of any team.
const TILE_RING: u64 = 2048;
/// The fewest slots of one level of such totals.
const LEAST_TILE_SLOTS: u64 = 64;
/// The most words in such a slot. Each has half of a scalar, and a stamp.
const MOST_SLOT_WORDS: usize = 2 * crate::plan::Combining::MOST_SCALARS;
/// The launches after which the stamps of a scan's tiles repeat.
pub const STAMPS: u64 = 1 << 30;
/// The most segments of a reduction that may each be split among several blocks.
pub const SPLIT_SEGMENTS: usize = 2048;
/// The locks that all locked updates share.
pub const LOCKS: usize = 1 << 16;
/// The most values that a failure reports.
pub const FAILURE_VALUES: usize = 64;
/// The slots for calls that may yet fail.
pub const CALL_SLOTS: usize = 1 << 11;
/// The most traces that are kept between two syncs.
pub const TRACES: usize = 4096;
/// The message of a kernel that found the heap exhausted. Its value is the bytes that it asked for.
pub const HEAP_EXHAUSTED: u64 = u32::MAX as u64;
/// That value, if no heap would do because the array has more than [`COMPACT_LIMIT`] elements.
pub const ARRAY_TOO_LONG: u64 = u64::MAX;
/// The lists in which threads leave the frames of their recursions for each other.
const SPARE_LISTS: usize = 1 << 13;

/// The most blocks in a cluster, and the warps in a block of a region.
pub const SMALL_TEAM: u32 = Region::THREADS as u32 / WARP;
/// The words that a block has to itself, to count its meetings with its neighbours.
pub(super) const COUNTER_WORDS: u64 = 16;
/// What arrays in a region's arena are aligned and padded to.
pub const ARENA_ALIGNMENT: u64 = 256;
/// Sizes in bytes stop growing here, far beyond any memory.
pub const LARGEST_ARRAY: u64 = 1 << 60;
/// A [`Visit::limit`] that is never looked at.
pub const NO_LIMIT: u64 = u64::MAX;

/// The kernel for transfers of several elements. It takes the address of the words
/// to fill, then an address and a size for each of [`crate::plan::Read::MOST_AT_ONCE`] elements.
pub const GATHER: &str = "gather";

/// What `quotient` in `scalar.cuh` multiplies by, in place of dividing. It is zero if that cannot be done.
pub fn reciprocal(divisor: i64) -> u64 {
    if divisor > 0 { u64::MAX / divisor as u64 } else { 0 }
}

/// At least the slots of all levels of an ordered scan's totals, if the tiles have so many.
pub(super) const fn tile_slots(first: u64) -> u64 {
    first + first / 16 + 8 * LEAST_TILE_SLOTS
}

/// Where the device notes that a call has failed, or one that it depends on. Zero stands for none.
pub type CallSlot = u16;

/// The calls whose failure cancels a launch.
#[derive(Clone, Copy, Debug, Default)]
pub struct Guard {
    /// Whether any of them has launched a kernel that may have failed.
    pub may_be_cancelled: bool,
    /// The launch's own call, which its failure belongs to.
    pub call: CallSlot,
    /// The calls that made its arguments, and then zeros.
    pub sources: [CallSlot; Self::MOST_SOURCES],
}

impl Guard {
    /// As many as fit two words.
    pub const MOST_SOURCES: usize = 8;

    fn words(self) -> [u64; 3] {
        let packed = |slots: &[CallSlot]| slots.iter().rfold(0, |word, &slot| word << 16 | u64::from(slot));
        let (low, high) = self.sources.split_at(Self::MOST_SOURCES / 2);
        [u64::from(self.may_be_cancelled) | u64::from(self.call) << 32, packed(low), packed(high)]
    }
}

/// The start of every kernel's parameters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Launch {
    /// The address of the context, in device memory.
    pub context: u64,
    /// A number that grows with every launch.
    pub id: u64,
    /// It does nothing after a failure of these calls.
    pub guard: Guard,
    /// The address of the threads' scratch memory.
    pub scratch: u64,
    /// The address of partial results, or of what stands in for shared memory. It may hold anything.
    pub workspace: u64,
    /// The address of a scan's tile states, which only scans ever write, and which start as zeros.
    pub states: u64,
    /// The elements for each thread of a scan in any order.
    pub items: u32,
    /// Whether a map's first blocks take its last points.
    pub goes_back: bool,
    /// The [`super::Compiled::first_message`].
    pub first_message: u64,
    /// The address of a truth value without which it does nothing, or zero.
    pub only_if: u64,
}

impl Launch {
    /// The words, in the device's order. The last is only ever set by a region, for its phases.
    pub fn words(self) -> [u64; 12] {
        let Self { context, id, guard, scratch, workspace, states, items, goes_back, first_message, only_if } =
            self;
        let items = u64::from(goes_back) << 32 | u64::from(items);
        // One test then lets most launches through.
        let may_be_cancelled = guard.may_be_cancelled || only_if != 0;
        let [call, low, high] = Guard { may_be_cancelled, ..guard }.words();
        [context, id, call, low, high, scratch, workspace, states, items, first_message, only_if, 0]
    }
}

/// The start of a persistent kernel's parameters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Visit {
    /// Its `workspace` is the region's own.
    pub launch: Launch,
    /// The address of the [`mailbox`].
    pub mailbox: u64,
    /// The address of the registers that are saved when it hands back.
    pub saved: u64,
    /// The address of the copy of what the blocks keep for themselves.
    pub home: u64,
    /// The address of the free part of the arena.
    pub next: u64,
    /// The address of its end.
    pub end: u64,
    /// The mailbox's `EXIT`, or zero at the start.
    pub resume: u64,
    /// Whether the host has run the region as far as that, so that only registers have been saved.
    pub takes_over: bool,
    /// The mailbox's `MEETINGS`.
    pub meetings: u64,
    /// The nanoseconds after which it pauses, or [`NO_LIMIT`].
    pub limit: u64,
}

impl Visit {
    /// The words, in the device's order.
    pub fn words(self) -> impl Iterator<Item = u64> {
        let Self { launch, mailbox, saved, home, next, end, resume, takes_over, meetings, limit } = self;
        launch.words().into_iter().chain([
            mailbox,
            saved,
            home,
            next,
            end,
            resume,
            takes_over.into(),
            meetings,
            limit,
        ])
    }
}

/// The start of the parameters of every kernel in a graph.
#[derive(Clone, Copy, Debug)]
pub struct GraphNode {
    /// The address of the words that the nodes share.
    pub state: u64,
    /// The address of host memory that holds a [`Visit`] and the region's inputs at each launch.
    pub entry: u64,
    /// The blocks that the workspace has room for.
    pub blocks: u64,
}

impl GraphNode {
    /// The words, in the device's order.
    pub fn words(self) -> [u64; 3] {
        [self.state, self.entry, self.blocks]
    }
}

/// The position of a field among the 64-bit words of its module's `Layout`, which mirrors a struct of the device's.
macro_rules! word {
    ($field:ident) => {
        std::mem::offset_of!(Layout, $field) / 8
    };
}

/// The positions of the mailbox's 64-bit words: host memory that a region writes as it ends.
pub mod mailbox {
    #[repr(C)]
    struct Layout {
        status: u64,
        exit: u64,
        needed: u64,
        next: u64,
        meetings: u64,
        barriers: u64,
        interrupt: u64,
        outputs: [u64; 0],
    }

    /// [`DONE`], [`NEEDS_ROOM`] or [`PAUSED`]. A failure leaves it as it was.
    pub const STATUS: usize = word!(status);
    /// Where it handed back.
    pub const EXIT: usize = word!(exit);
    /// The bytes that the arena did not have.
    pub const NEEDED: usize = word!(needed);
    /// The address of the free part of the arena.
    pub const NEXT: usize = word!(next);
    /// How often its blocks have met, in all launches of the visit.
    pub const MEETINGS: usize = word!(meetings);
    /// How many of its barriers it passed.
    pub const BARRIERS: usize = word!(barriers);
    /// The host sets this to make it stop at some later iteration, with no results.
    pub const INTERRUPT: usize = word!(interrupt);
    /// The region's outputs, from here on.
    pub const OUTPUTS: usize = word!(outputs);

    /// A dynamic region gives so many words for each. The second is the size of an array that it has made.
    pub const DYNAMIC_WORDS: usize = 2;

    /// It ran to its end.
    pub const DONE: u64 = 1;
    /// The arena is full.
    pub const NEEDS_ROOM: u64 = 2;
    /// Its time was up.
    pub const PAUSED: u64 = 3;
}

/// The positions of the context's 64-bit words. It starts as zeros, apart from `REPORT`.
pub mod context {
    use std::ops::Range;

    use super::{CALL_SLOTS, LOCKS, MOST_SLOT_WORDS, SPARE_LISTS, SPLIT_SEGMENTS, TILE_RING, tile_slots};

    const TILE_SLOTS: usize = tile_slots(TILE_RING) as usize;

    #[repr(C)]
    struct Layout {
        report: u64,
        heap: [u64; 2],
        heap_use: [u64; 2],
        trace_count: u64,
        barrier: u64,
        tile_totals: [u64; TILE_SLOTS * MOST_SLOT_WORDS],
        heap_round: u64,
        spares: [[u64; 4]; SPARE_LISTS],
        failures: u64,
        calls: [[u64; 2]; CALL_SLOTS],
        counters_and_locks: [u32; 2 + SPLIT_SEGMENTS + LOCKS],
    }

    /// The address of the report.
    pub const REPORT: usize = word!(report);
    /// The address of the heap. Its size follows.
    pub const HEAP: usize = word!(heap);
    /// How the heap is being used, which must be zero at each launch that uses it.
    pub const HEAP_USE: Range<usize> = word!(heap_use)..word!(trace_count);
    /// The number of traces since the host last took them.
    pub const TRACE_COUNT: Range<usize> = word!(trace_count)..word!(barrier);
    /// A grid's barrier, which must be zero at each of its launches.
    pub const BARRIER: Range<usize> = word!(barrier)..word!(tile_totals);
    /// The same with the slots of a region's ordered scans, if their tuples have up to so many scalars.
    pub fn barrier_and_slots(scalars: usize) -> Range<usize> {
        BARRIER.start..BARRIER.end + TILE_SLOTS * 2 * scalars
    }
    /// The words that record failures, and cancel later kernels until they are cleared.
    pub const FAILURES: Range<usize> = word!(failures)..word!(counters_and_locks);
    /// The size of the whole.
    pub const WORDS: usize = size_of::<Layout>() / 8;
}

/// The positions of the report's 64-bit words. It is host memory that kernels write directly, so the host
/// can look for a failure without asking the device.
pub mod report {
    #[repr(C)]
    struct Layout {
        failed: u64,
        traces_lost: u64,
        heap_is_needed: u64,
        traces: [[u64; 2]; super::TRACES],
        failures: [[u64; FAILURE_WORDS]; super::CALL_SLOTS],
    }

    /// How many calls have failed.
    pub const FAILED: usize = word!(failed);
    /// Not zero if there were more traces than are kept.
    pub const TRACES_LOST: usize = word!(traces_lost);
    /// Not zero if a kernel has used more than a quarter of the heap.
    pub const HEAP_IS_NEEDED: usize = word!(heap_is_needed);
    /// Pairs of a message, plus one, and a value. A zero ends them.
    pub const TRACES: std::ops::Range<usize> = word!(traces)..FAILURES;
    /// For each failure: its call's slot, its message, and its values.
    pub const FAILURES: usize = word!(failures);
    /// The size of one of those.
    pub const FAILURE_WORDS: usize = 2 + super::FAILURE_VALUES;
    /// The size of the whole.
    pub const WORDS: usize = size_of::<Layout>() / 8;
}

pub(super) fn constants() -> String {
    format!(
        "// Generated by syncut.\n\n\
         constexpr int THREADS = {THREADS}, SPLIT_SEGMENTS = {SPLIT_SEGMENTS}, LOCKS = {LOCKS}, CALL_SLOTS = {CALL_SLOTS};\n\
         constexpr int COMPACT_LIMIT = {COMPACT_LIMIT}, FAILURE_VALUES = {FAILURE_VALUES}, TRACES = {TRACES};\n\
         constexpr unsigned HEAP_EXHAUSTED = {HEAP_EXHAUSTED}u, LEAVES = {LEAVES}, TILE_THREADS = {}, TILE_RING = {TILE_RING};\n\
         constexpr unsigned LEAST_TILE_SLOTS = {LEAST_TILE_SLOTS}, TILE_SLOTS = {}, MOST_SLOT_WORDS = {MOST_SLOT_WORDS};\n\
         constexpr unsigned long long ARRAY_TOO_LONG = {ARRAY_TOO_LONG}ull;\n\
         constexpr int STAMPS = {STAMPS}, SPARE_LISTS = {SPARE_LISTS}, CONTEXT_WORDS = {}, REPORT_WORDS = {};\n",
        Region::THREADS,
        tile_slots(TILE_RING),
        context::WORDS,
        report::WORDS,
    )
}

pub(super) fn region_constants(
    style: super::Style,
    calls_phases: bool,
    blocks: Option<u64>,
    threads: u32,
) -> String {
    use mailbox::{DONE, NEEDS_ROOM, PAUSED};
    let team = match style.shape.team() {
        Team::Block => "BLOCK",
        Team::Cluster => "CLUSTER",
        Team::Grid => "GRID",
    };
    format!(
        "#define PHASE {}\n\
         constexpr enum Team {{ BLOCK, CLUSTER, GRID }} TEAM = {team};\n\
         constexpr bool IS_GRAPH = {}, IS_WIDE = {}, RESUMES = {}, IS_SPECIALISED = {}, IS_DYNAMIC = {}, IS_COMPACT = {};\n\
         constexpr u32 KNOWN_BLOCKS = {}, REGION_THREADS = {threads}, REGION_WARPS = {}, SMALL_TEAM = {SMALL_TEAM}, DONE = {DONE}, NEEDS_ROOM = {NEEDS_ROOM}, PAUSED = {PAUSED};\n\
         constexpr u64 COUNTER_WORDS = {COUNTER_WORDS}, ARENA_ALIGNMENT = {ARENA_ALIGNMENT}, LARGEST_ARRAY = {LARGEST_ARRAY}ull, NO_LIMIT = {NO_LIMIT}ull;\n",
        if calls_phases { "__device__ __noinline__" } else { "DEVICE" },
        style.shape == Shape::Graph,
        style.shape == Shape::Wide,
        style.resumes,
        blocks.is_some(),
        style.is_dynamic,
        style.build == super::Build::Compact,
        blocks.or((style.shape == Shape::Block).then_some(1)).unwrap_or(0),
        threads / WARP,
    )
}
