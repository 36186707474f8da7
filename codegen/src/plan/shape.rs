//! The ways in which the device can run a region.

/// How the device runs a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Form {
    /// As one kernel with grid barriers, which suits small arrays.
    Persistent,
    /// As a CUDA graph with conditional nodes, in which each kernel has the whole card.
    Graph,
}

/// The blocks that run a persistent kernel. The fewer they are, the sooner they meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Team {
    /// One block, on one multiprocessor.
    Block,
    /// One cluster of up to sixteen blocks. It needs compute capability 9.0.
    Cluster,
    /// Blocks on every multiprocessor.
    Grid,
}

/// A form of region, with its grid. They are in the order of the work that they suit, from the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Shape {
    /// A persistent kernel of one block.
    Block,
    /// One of a cluster.
    Cluster,
    /// One with a block on each multiprocessor.
    Narrow,
    /// One with two. They keep more loads in flight, but have half the registers and take longer to meet.
    Wide,
    /// A graph.
    Graph,
}

impl Shape {
    /// Every one, in order.
    pub const ALL: [Self; 5] = [Self::Block, Self::Cluster, Self::Narrow, Self::Wide, Self::Graph];

    /// The usual persistent kernel of a team, or of the grid.
    pub fn of(team: Option<Team>) -> Self {
        match team {
            Some(Team::Block) => Self::Block,
            Some(Team::Cluster) => Self::Cluster,
            Some(Team::Grid) | None => Self::Narrow,
        }
    }

    /// Its form.
    pub fn form(self) -> Form {
        if self == Self::Graph { Form::Graph } else { Form::Persistent }
    }

    /// Its team. A graph's kernels each have the whole grid.
    pub fn team(self) -> Team {
        match self {
            Self::Block => Team::Block,
            Self::Cluster => Team::Cluster,
            Self::Narrow | Self::Wide | Self::Graph => Team::Grid,
        }
    }

    /// The most blocks of a region's size on one multiprocessor.
    pub fn blocks_per_processor(self) -> u32 {
        match self {
            Self::Block | Self::Cluster | Self::Narrow => 1,
            Self::Wide => 2,
            Self::Graph => 4,
        }
    }
}
