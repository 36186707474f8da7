//! Moves arrays among the lanes' memories and the host's, and evicts them from a card that is full.
//!
//! An array never changes, so each copy stays current. No thread here holds two locks at once.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::Scheduler;
use super::placement::Share;
use crate::Value;
use crate::array::{Array, Copies, Part};
use crate::error::{RunError, RunResult};

fn all_rows(array: &Array) -> Range<usize> {
    0..array.shape()[0]
}

fn row_bytes(array: &Array) -> usize {
    array.shape()[1..].iter().fold(array.ty().element.bytes(), |bytes, &size| bytes.saturating_mul(size))
}

/// Where some of an array's rows are among its bytes.
fn byte_range(array: &Array, rows: &Range<usize>) -> Range<usize> {
    rows.start * row_bytes(array)..rows.end * row_bytes(array)
}

fn covers(part: &Part, rows: &Range<usize>) -> bool {
    part.rows.start <= rows.start && rows.end <= part.rows.end
}

impl Scheduler {
    /// An array's parts on these lanes, each with its lane.
    fn parts(&self, array: &Array) -> Vec<(usize, Part)> {
        let lane_of = |part: &Part| self.lanes.iter().position(|lane| lane.id == part.lane);
        array.spread().lock().parts.iter().filter_map(|part| Some((lane_of(part)?, part.clone()))).collect()
    }

    /// Notes that a lane has these rows of an array, and has just used them.
    pub(super) fn keep(&self, array: &Array, lane: usize, rows: Range<usize>, copy: Array) {
        let (id, last_use) = (self.lanes[lane].id, self.uses.fetch_add(1, Relaxed));
        let mut spread = array.spread().lock();
        let is_new = spread.parts.iter().all(|part| part.lane != id);
        spread.parts.retain(|part| part.lane != id || part.rows != rows);
        spread.parts.push(Part { lane: id, rows, copy, last_use });
        drop(spread);
        if is_new {
            let mut residents = self.lanes[lane].residents.lock();
            if residents.len() == residents.capacity() {
                residents.retain(|array| array.strong_count() > 0);
                // The next sweep is then as far off as this one was long.
                let alive = residents.len();
                residents.reserve(alive);
            }
            residents.push(Arc::downgrade(&array.0));
        }
    }

    /// The shares in which an array lies, if it has been divided.
    pub(super) fn division_of(&self, array: &Array) -> Option<Vec<Share>> {
        let (mut parts, mut shares, mut reached) = (self.parts(array), Vec::new(), 0);
        parts.sort_by_key(|(_, part)| part.rows.start);
        for (lane, part) in parts {
            if part.rows.start == reached && part.rows != all_rows(array) {
                reached = part.rows.end;
                shares.push(Share { lane, rows: Some(part.rows) });
            }
        }
        (shares.len() > 1 && reached == array.shape()[0]).then_some(shares)
    }

    /// How long [`Self::fetch`] is expected to take.
    pub(super) fn transfer_time(&self, array: &Array, lane: usize, rows: Option<&Range<usize>>) -> Duration {
        if array.shape().is_empty() {
            return Duration::ZERO;
        }
        let (rows, parts) = (rows.cloned().unwrap_or_else(|| all_rows(array)), self.parts(array));
        let holders = || parts.iter().filter(|(_, part)| covers(part, &rows)).map(|&(holder, _)| holder);
        let (machine, card) = (&self.machine, self.lanes[lane].card);
        let bytes = byte_range(array, &rows).len() as f64;
        let nanoseconds = if holders().any(|holder| holder == lane) {
            0.0
        } else if card.is_some() && holders().any(|holder| self.lanes[holder].card == card) {
            machine.read + 2.0 * bytes / machine.on_device
        } else if array.is_on_host()
            || card.is_some() && holders().any(|holder| self.lanes[holder].card.is_some())
        {
            card.map_or(0.0, |_| machine.write) + bytes / machine.to_device
        } else {
            machine.read
                + byte_range(array, &all_rows(array)).len() as f64 / machine.to_host
                + bytes / machine.to_device
        };
        Duration::from_nanos(nanoseconds as u64)
    }

    /// An array, or some of its rows, as a lane's own.
    pub(super) fn fetch(&self, array: &Array, lane: usize, rows: Option<&Range<usize>>) -> RunResult<Array> {
        if array.shape().is_empty() {
            return Ok(array.clone());
        }
        let rows = rows.cloned().unwrap_or_else(|| all_rows(array));
        let mut holders = self.parts(array);
        holders.retain(|(_, part)| covers(part, &rows));
        holders
            .sort_by_key(|&(holder, _)| (holder != lane, self.lanes[holder].card != self.lanes[lane].card));
        let wanted = |part: &Part| part.copy.rows(rows.start - part.rows.start..rows.end - part.rows.start);
        let copy = match holders.first() {
            Some((holder, part)) if *holder == lane => {
                self.keep(array, lane, part.rows.clone(), part.copy.clone());
                return Ok(wanted(part));
            }
            Some((holder, part)) if self.is_card(*holder) && self.is_card(lane) => {
                let source = wanted(part);
                let (backend, address) = self.lanes[*holder].state.lock().locate(&source)?;
                self.lanes[lane].state.lock().copy_from_card(&source, &backend, address)?
            }
            _ => {
                let (shape, value) = ([&[rows.len()], &array.shape()[1..]].concat(), self.gather(array)?);
                let mut state = self.lanes[lane].state.lock();
                let copy = state.upload(array.ty(), &shape, &value.bytes()[byte_range(array, &rows)])?;
                // Another stream may copy it next.
                state.with_device(|runner| runner.await_uploads())?;
                copy
            }
        };
        self.keep(array, lane, rows, copy.clone());
        Ok(copy)
    }

    pub(super) fn is_card(&self, lane: usize) -> bool {
        self.lanes[lane].card.is_some() && !self.is_simulated
    }

    /// The host's copy of an array whose call has ended, which is downloaded if need be.
    pub(super) fn gather<'a>(&self, array: &'a Array) -> RunResult<&'a Value> {
        // An eviction gives the host its copy before it drops a part, so one or the other is seen.
        let mut parts = self.parts(array);
        if let Some(value) = array.0.host.get() {
            return Ok(value);
        }
        parts.sort_by_key(|(_, part)| (part.rows.start, std::cmp::Reverse(part.rows.end)));
        let mut value = Value::zeroed(array.ty(), array.shape().into()).map_err(RunError::OutOfMemory)?;
        let mut reached = 0;
        for (lane, part) in parts {
            if part.rows.contains(&reached) {
                self.lanes[lane].state.lock().read_into(
                    &part.copy,
                    &mut value.bytes_mut()[byte_range(array, &part.rows)],
                    &mut self.tracer(),
                )?;
                reached = part.rows.end;
            }
        }
        if reached < array.shape()[0] {
            return Err(RunError::Request(crate::array::ELSEWHERE.into()));
        }
        Ok(array.0.host.get_or_init(|| value))
    }

    /// Moves up to `count` arrays from a lane's card to the host, the least recently used first, but none that a call
    /// `needs`. False if there was none.
    pub(super) fn evict(&self, full: usize, count: usize, needs: &[Array]) -> RunResult<bool> {
        let card = self.lanes[full].card;
        let streams =
            || (0..self.lanes.len()).filter(|&lane| card.is_some() && self.lanes[lane].card == card);
        let mut candidates = Vec::new();
        for lane in streams() {
            let residents: Vec<Arc<Copies>> =
                self.lanes[lane].residents.lock().iter().filter_map(Weak::upgrade).collect();
            for array in residents.into_iter().map(Array) {
                let uses = self
                    .parts(&array)
                    .into_iter()
                    .filter(|&(holder, _)| holder == lane)
                    .map(|(_, part)| part.last_use);
                let is_needed = lane == full && needs.iter().any(|needed| Arc::ptr_eq(&needed.0, &array.0));
                candidates.extend(uses.max().filter(|_| !is_needed).map(|last_use| (last_use, lane, array)));
            }
        }
        candidates.sort_by_key(|&(last_use, ..)| last_use);
        for (_, lane, array) in candidates.iter().take(count) {
            self.gather(array)?;
            array.spread().lock().parts.retain(|part| part.lane != self.lanes[*lane].id);
            self.lanes[*lane].residents.lock().retain(|resident| resident.as_ptr() != Arc::as_ptr(&array.0));
        }
        // What one stream's pool keeps for reuse, another cannot have.
        for lane in streams().filter(|&lane| lane != full) {
            self.lanes[lane].state.lock().backend.clear();
        }
        Ok(!candidates.is_empty())
    }
}
