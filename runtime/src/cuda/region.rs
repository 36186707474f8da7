//! Launches regions as persistent kernels or as graphs, and gives their outputs back to the host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use syncut_codegen::cuda::CompiledRegion;
use syncut_codegen::cuda::abi::{self, Guard, context, mailbox};
use syncut_codegen::plan::{Reg, RegType, Shape, slot};
use syncut_ir::Scalar;

use super::Cuda;
use super::builds::LoadedRegion;
use super::pool::Buffer;
use super::resources::Resources;
use crate::device::{Ending, RegionCall, Registers};
use crate::error::RunResult;
use crate::jit::Need;

/// A region, from its first launch until it is done.
pub(crate) struct Visit {
    call: RegionCall,
    loaded: Arc<LoadedRegion>,
    /// Partial results, then saved registers, then the copy of what the blocks keep.
    state: Buffer,
    /// The buffers of the allocations whose sizes are certain. Each is a loan of its own, so that an array that the
    /// region returns keeps no other alive.
    supplied: Vec<Buffer>,
    /// The parts of the arena, from which the rest come.
    parts: Vec<Buffer>,
    next: u64,
    resume: u64,
    takes_over: bool,
    meetings: u64,
}

impl Visit {
    pub(super) fn extend(&mut self, part: Buffer) {
        self.next = part.address();
        self.parts.push(part);
    }

    pub(super) fn used_bytes(&self) -> u64 {
        let last = &self.parts[self.parts.len() - 1];
        self.parts.iter().map(Buffer::bytes).sum::<u64>() - (last.address() + last.bytes() - self.next)
    }
}

impl Cuda {
    fn build(&mut self, call: &RegionCall, largest_part: Option<u64>) -> RunResult<Arc<LoadedRegion>> {
        Ok(self
            .builds
            .region(&self.builds.variant(call, largest_part), Need::Now)?
            .expect("it has been waited for"))
    }

    /// Where the saved registers and the blocks' copy start in a visit's state, and its size.
    fn layout(&self, facts: &CompiledRegion, shape: Shape) -> [u64; 3] {
        let saved = facts.workspace_bytes * self.resources.most_blocks(shape);
        let home = (saved + 8 * facts.saved_words).next_multiple_of(abi::ARENA_ALIGNMENT);
        [saved, home, home + facts.home_bytes]
    }

    fn word(&self, reg: Reg, registers: &Registers<Buffer>) -> u64 {
        match self.plan.registers[reg] {
            RegType::Scalar(_) => registers.bits(reg.into()),
            RegType::Buffer(_) => registers.buffers[slot(reg)].as_ref().map_or(0, Buffer::address),
        }
    }

    pub(super) fn begin_visit(
        &mut self,
        call: RegionCall,
        registers: &Registers<Buffer>,
        allocate: impl FnOnce(&[u64]) -> RunResult<Vec<Buffer>>,
    ) -> RunResult<Visit> {
        let loaded = self.build(&call, None)?;
        let facts = &loaded.facts;
        let Resources { gpu, staging, .. } = &*self.resources;
        let [partial_bytes, _, bytes] = self.layout(facts, call.shape);
        let (supply, rest) =
            facts.supply.as_ref().map_or((&call.supply, call.rest_beside(&facts.supplied)), |own| (own, 0));
        let positions = || facts.supplied.iter().flat_map(|id| &supply.buffers[id]);
        let distinct = Vec::from_iter(BTreeSet::from_iter(positions()));
        let sizes = distinct.iter().map(|&&position| supply.sizes[position]);
        let mut made = allocate(&Vec::from_iter(sizes.chain([bytes, rest])))?;
        let [state, first] =
            made.split_off(distinct.len()).try_into().ok().expect("each size has its buffer");
        let supplied = positions()
            .map(|position| made[distinct.partition_point(|&own| own < position)].clone())
            .collect();
        if facts.needs_zeros {
            gpu.zero(state.address(), partial_bytes)?;
        }
        let saved = call.saved(&self.plan).iter().map(|&reg| self.word(reg, registers));
        if call.start.is_some() {
            staging
                .lock()
                .upload(state.address() + partial_bytes, bytemuck::cast_slice(&Vec::from_iter(saved)))?;
        }
        let (resume, takes_over) =
            (call.start.map_or(0, |start| slot(start) as u64 + 1), call.start.is_some());
        Ok(Visit {
            call,
            loaded,
            state,
            supplied,
            next: first.address(),
            parts: vec![first],
            resume,
            takes_over,
            meetings: 0,
        })
    }

    /// Starts the region, or resumes it. This does not wait.
    pub(super) fn launch_region(
        &mut self,
        visit: &mut Visit,
        guard: Guard,
        registers: &Registers<Buffer>,
    ) -> RunResult<()> {
        if visit.resume != 0 {
            visit.loaded = self.build(&visit.call, visit.parts.iter().map(Buffer::bytes).max())?;
        }
        let (loaded, plan, shape) = (&visit.loaded, self.plan.clone(), visit.call.shape);
        let phases = &plan.regions[visit.call.region].phases;
        if loaded.facts.uses_heap {
            self.empty_heap()?;
        }
        if loaded.facts.scanned_scalars > 0 && shape != Shape::Graph {
            self.clear_context(context::barrier_and_slots(loaded.facts.scanned_scalars))?;
        } else if let Shape::Narrow | Shape::Wide = shape {
            self.clear_context(context::BARRIER)?;
        }
        let launch = abi::Launch {
            context: self.context.address(),
            id: self.launches + 1,
            guard,
            ..Default::default()
        };
        // A graph's nodes take the numbers after its own.
        self.launches += 1 + phases.len() as u64;
        let ([saved, home, _], state) = (self.layout(&loaded.facts, visit.call.shape), visit.state.address());
        let last = &visit.parts[visit.parts.len() - 1];
        let start = abi::Visit {
            launch: abi::Launch { workspace: state, ..launch },
            mailbox: self.mailbox.device_address(),
            saved: state + saved,
            home: state + home,
            next: visit.next,
            end: last.address() + last.bytes(),
            resume: visit.resume,
            takes_over: visit.takes_over,
            meetings: visit.meetings,
            limit: visit
                .call
                .limit
                .and_then(|limit| limit.as_nanos().try_into().ok())
                .unwrap_or(abi::NO_LIMIT),
        };
        let inputs =
            self.plan.regions[visit.call.region].inputs.iter().map(|&input| self.word(input, registers));
        let mut words: Vec<_> =
            start.words().chain(inputs).chain(visit.supplied.iter().map(Buffer::address)).collect();
        self.mailbox.set(mailbox::STATUS, 0);
        if let Some((graph, _)) = &loaded.graph {
            for (position, word) in words.into_iter().enumerate() {
                self.builds.graph_entry.set(position, word);
            }
            return graph.launch();
        }
        let grid = loaded.grid;
        match visit.call.shape {
            Shape::Block => loaded.module.launch(0, grid, &mut words),
            Shape::Cluster => loaded.module.launch_as_cluster(0, grid, &mut words),
            _ => loaded.module.launch_together(0, grid, &mut words),
        }
    }

    /// Waits for the region, and says whether it has been told to stop.
    pub(super) fn await_region(&self) -> RunResult<bool> {
        let mut is_interrupted = false;
        while let Some(interrupt) = self.interrupt.as_ref().filter(|_| !is_interrupted && !self.gpu.is_idle())
        {
            is_interrupted = interrupt.check().is_err();
        }
        self.mailbox.set(mailbox::INTERRUPT, is_interrupted.into());
        self.gpu.synchronise()?;
        self.mailbox.set(mailbox::INTERRUPT, 0);
        Ok(is_interrupted)
    }

    /// How the last launch ended, and the barriers that it passed. The device must be idle.
    pub(super) fn collect(&self, visit: &mut Visit, registers: &mut Registers<Buffer>) -> (Ending, u64) {
        let get = |word| self.mailbox.get(word);
        (visit.next, visit.resume, visit.meetings) =
            (get(mailbox::NEXT), get(mailbox::EXIT), get(mailbox::MEETINGS));
        visit.takes_over = false;
        let ending = match get(mailbox::STATUS) {
            mailbox::DONE => Ending::Done,
            mailbox::NEEDS_ROOM => Ending::NeedsRoom(get(mailbox::NEEDED)),
            mailbox::PAUSED => Ending::Paused,
            _ => return (Ending::Failed, 0),
        };
        if let (Ending::NeedsRoom(bytes), true) = (ending, visit.call.is_dynamic) {
            visit.call.longest = visit.call.longest.max(bytes);
        }
        if ending == Ending::Done {
            let words =
                (mailbox::OUTPUTS..).step_by(if visit.call.is_dynamic { mailbox::DYNAMIC_WORDS } else { 1 });
            let region = &self.plan.regions[visit.call.region];
            let given = region.inputs.iter().chain(visit.call.saved(&self.plan));
            let given: Vec<_> = given.filter_map(|&reg| registers.buffers[slot(reg)].clone()).collect();
            let buffer_at = |address: u64| {
                let same = given.iter().find(|buffer| buffer.address() == address).cloned();
                same.or_else(|| {
                    visit
                        .supplied
                        .iter()
                        .chain(&visit.parts)
                        .chain([&visit.state])
                        .find_map(|part| part.tail(address))
                })
            };
            for (&output, word) in region.outputs.iter().zip(words.map(get)) {
                match self.plan.registers[output] {
                    RegType::Scalar(ty) => {
                        registers.scalars[slot(output)] = Scalar::from_bits(ty, word).bits()
                    }
                    RegType::Buffer(_) => registers.buffers[slot(output)] = buffer_at(word),
                }
            }
        }
        (ending, get(mailbox::BARRIERS))
    }

    /// Gives each array that a dynamic region has made and returned a buffer of its own, and says how many that took.
    pub(super) fn move_outputs(&self, visit: &Visit, registers: &mut Registers<Buffer>) -> RunResult<u64> {
        let (outputs, mut moved) = (&self.plan.regions[visit.call.region].outputs, BTreeMap::new());
        for (&output, word) in outputs.iter().zip((mailbox::OUTPUTS..).step_by(mailbox::DYNAMIC_WORDS)) {
            let (address, bytes) = (self.mailbox.get(word), self.mailbox.get(word + 1));
            if !self.plan.is_buffer(output) || bytes == 0 {
                continue;
            }
            // With no room for a copy, it stays where it is.
            if !moved.contains_key(&address)
                && let Ok(own) = self.resources.pool.allocate(bytes)
            {
                self.gpu.copy(own.address(), address, bytes)?;
                moved.insert(address, own);
            }
            if let Some(own) = moved.get(&address) {
                registers.buffers[slot(output)] = Some(own.clone());
            }
        }
        Ok(moved.len() as u64)
    }
}
