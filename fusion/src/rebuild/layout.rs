//! How an array is kept: as one part for each position along its short axes, which has the elements along the others.
//!
//! So a tiny array is some scalars, and a batch of short vectors is a few long ones, whose maps all have the same space.

use crate::subset::volume;

/// The most elements of an array that becomes scalars.
const TINY: i64 = 4;
/// The longest axis that is short, and the most parts.
pub(super) const SHORT: i64 = 8;
const MOST_PARTS: i64 = 16;
/// Shorter parts would leave too few threads with work.
const LONG: i64 = 256;

#[derive(Clone, PartialEq)]
pub(super) struct Layout {
    /// Each axis's size, and whether it chooses the part.
    pub axes: Vec<(i64, bool)>,
}

impl Layout {
    /// It depends on the shape alone, so that those who make an array and those who read it agree.
    pub fn of(shape: &[i64]) -> Self {
        let with = |chooses: &dyn Fn(i64) -> bool| Self {
            axes: shape.iter().map(|&size| (size, chooses(size))).collect(),
        };
        if volume(shape) <= TINY {
            return with(&|_| true);
        }
        let split = with(&|size| (2..=SHORT).contains(&size));
        if split.parts() <= MOST_PARTS && split.length() >= LONG { split } else { Self::whole(shape) }
    }

    pub fn whole(shape: &[i64]) -> Self {
        Self { axes: shape.iter().map(|&size| (size, false)).collect() }
    }

    pub fn shape(&self) -> Vec<i64> {
        self.axes.iter().map(|axis| axis.0).collect()
    }

    /// The sizes of the axes that choose the part, or of the others.
    pub fn sizes(&self, choose: bool) -> Vec<i64> {
        self.axes.iter().filter(|axis| axis.1 == choose).map(|axis| axis.0).collect()
    }

    pub fn parts(&self) -> i64 {
        volume(&self.sizes(true))
    }

    /// The elements in each part.
    pub fn length(&self) -> i64 {
        volume(&self.sizes(false))
    }
}
