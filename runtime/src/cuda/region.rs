//! Launches regions as persistent kernels or as graphs, and gives their outputs back to the host.

use std::sync::Arc;

use syncut_codegen::cuda::CompiledRegion;
use syncut_codegen::cuda::abi::{self, mailbox};
use syncut_codegen::plan::{Plan, Reg, RegType, Shape, slot};
use syncut_ir::Scalar;

use super::pool::Buffer;
use super::resources::Resources;
use super::variants::{Variants, blocks};
use crate::device::{Ending, Entry, Registers};
use crate::driver::{Grid, HostWords};
use crate::error::RunResult;

pub(super) struct Regions {
    plan: Arc<Plan>,
    resources: Arc<Resources>,
    pub variants: Variants,
    mailbox: HostWords,
}

/// A region, from its first launch until it is done.
pub(crate) struct Visit {
    pub(super) entry: Entry,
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
}

impl Regions {
    pub fn new(plan: &Arc<Plan>, resources: &Arc<Resources>) -> RunResult<Self> {
        let outputs = plan.regions.values().map(|region| region.outputs.len()).max().unwrap_or(0);
        let mailbox = HostWords::new(&resources.gpu, mailbox::OUTPUTS + outputs)?;
        let variants = Variants::new(plan, resources)?;
        Ok(Self { plan: plan.clone(), resources: resources.clone(), variants, mailbox })
    }

    /// Where the saved registers and the blocks' copy start in a visit's state, and its size.
    fn layout(&self, facts: &CompiledRegion, shape: Shape) -> [u64; 3] {
        let saved = facts.workspace_bytes * blocks(&self.resources.gpu, shape);
        let home = (saved + 8 * facts.saved_words).next_multiple_of(abi::ARENA_ALIGNMENT);
        [saved, home, home + facts.home_bytes]
    }

    fn word(&self, reg: Reg, registers: &Registers<Buffer>) -> u64 {
        match self.plan.registers[reg] {
            RegType::Scalar(_) => registers.bits(reg.into()),
            RegType::Buffer(_) => registers.buffers[slot(reg)].as_ref().map_or(0, Buffer::address),
        }
    }

    pub fn visit(&mut self, entry: Entry, registers: &Registers<Buffer>) -> RunResult<Visit> {
        let facts = &self.variants.get(&entry, 0, false)?.facts;
        let Resources { gpu, pool, staging, .. } = &*self.resources;
        let [partial_bytes, _, bytes] = self.layout(facts, entry.shape);
        let (mut supplied, mut made) = (Vec::new(), vec![None; entry.supply.sizes.len()]);
        for &position in facts.supplied.iter().flat_map(|id| &entry.supply.buffers[id]) {
            if made[position].is_none() {
                made[position] = Some(pool.allocate(entry.supply.sizes[position])?);
            }
            supplied.extend(made[position].clone());
        }
        let (state, first) = (pool.allocate(bytes)?, pool.allocate(entry.rest_beside(&facts.supplied))?);
        if facts.needs_zeros {
            gpu.zero(state.address(), partial_bytes)?;
        }
        let saved = entry.saved(&self.plan).iter().map(|&reg| self.word(reg, registers));
        if entry.start.is_some() {
            staging
                .lock()
                .upload(state.address() + partial_bytes, bytemuck::cast_slice(&Vec::from_iter(saved)))?;
        }
        let (resume, takes_over) =
            (entry.start.map_or(0, |start| slot(start) as u64 + 1), entry.start.is_some());
        Ok(Visit {
            entry,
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
    pub fn launch(
        &mut self,
        visit: &Visit,
        launch: abi::Launch,
        registers: &Registers<Buffer>,
    ) -> RunResult<()> {
        let largest_part = visit.parts.iter().map(Buffer::bytes).max().unwrap_or(0);
        let loaded = self.variants.get(&visit.entry, largest_part, visit.resume != 0)?;
        let ([saved, home, _], state) =
            (self.layout(&loaded.facts, visit.entry.shape), visit.state.address());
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
                .entry
                .limit
                .and_then(|limit| limit.as_nanos().try_into().ok())
                .unwrap_or(abi::NO_LIMIT),
        };
        let inputs =
            self.plan.regions[visit.entry.region].inputs.iter().map(|&input| self.word(input, registers));
        let mut words: Vec<_> =
            start.words().chain(inputs).chain(visit.supplied.iter().map(Buffer::address)).collect();
        self.mailbox.set(mailbox::STATUS, 0);
        if let Some((graph, _)) = &loaded.graph {
            for (position, word) in words.into_iter().enumerate() {
                self.variants.entry.set(position, word);
            }
            return graph.launch();
        }
        let kernel = &loaded.facts.kernels[0];
        let grid = Grid { blocks: loaded.blocks, threads: kernel.threads, shared_bytes: kernel.shared_bytes };
        match visit.entry.shape {
            Shape::Block => loaded.module.launch(0, grid, &mut words),
            Shape::Cluster => loaded.module.launch_as_cluster(0, grid, &mut words),
            _ => loaded.module.launch_together(0, grid, &mut words),
        }
    }

    /// How the last launch ended, and the barriers that it passed. The device must be idle.
    pub fn collect(&self, visit: &mut Visit, registers: &mut Registers<Buffer>) -> (Ending, u64) {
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
        if ending == Ending::Done {
            let region = &self.plan.regions[visit.entry.region];
            let given = region.inputs.iter().chain(visit.entry.saved(&self.plan));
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
            for (&output, word) in region.outputs.iter().zip((mailbox::OUTPUTS..).map(get)) {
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
}
