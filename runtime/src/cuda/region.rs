//! Launches regions as persistent kernels, and gives their outputs back to the host.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use syncut_codegen::cuda::abi::{self, mailbox};
use syncut_codegen::cuda::{Parts, Persistent, generate};
use syncut_codegen::plan::{Plan, RegType, Region, RegionId, slot};
use syncut_ir::Scalar;

use super::driver::{Gpu, HostWords, Module};
use super::pool::{Buffer, Pool};
use crate::device::{Ending, Registers};
use crate::error::{Ran, RunError};

/// Every block of the grid must be running at once, and one block must be able to combine them all.
pub(super) fn blocks(gpu: &Gpu) -> u64 {
    gpu.processors.min(Region::THREADS as u64)
}

/// A plan's regions, ready to launch.
pub(super) struct Regions {
    plan: Rc<Plan>,
    gpu: Rc<Gpu>,
    cache: Option<PathBuf>,
    facts: Vec<Persistent>,
    /// The form that can only run from the start, and the one that can pause and resume.
    modules: [Option<Module>; 2],
    /// Each region's partial results and saved registers.
    workspaces: Vec<[Buffer; 2]>,
    mailbox: HostWords,
}

/// A region, from its first launch until it is done.
pub(crate) struct Visit {
    region: RegionId,
    /// The parts of the arena, of which the first starts with the copy of what the blocks keep.
    parts: Vec<Buffer>,
    next: u64,
    resume: u64,
    turn: u64,
}

impl Visit {
    pub(super) fn extend(&mut self, part: Buffer) {
        self.next = part.address();
        self.parts.push(part);
    }
}

impl Regions {
    /// `image` is the machine code of [`Parts::regions`] for `resumes`.
    pub fn load(
        plan: &Rc<Plan>,
        gpu: &Rc<Gpu>,
        pool: &Pool,
        cache: Option<&Path>,
        (facts, image, resumes): (Vec<Persistent>, &[u8], bool),
    ) -> Ran<Self> {
        let workspace = |facts: &Persistent| {
            let partials = pool.allocate((facts.workspace_bytes * blocks(gpu)).max(8))?;
            gpu.zero(partials.address(), partials.bytes())?;
            Ok([partials, pool.allocate(8 * facts.saved_words)?])
        };
        let outputs = plan.regions.values().map(|region| region.outputs.len()).max().unwrap_or(0);
        let mut regions = Self {
            plan: plan.clone(),
            gpu: gpu.clone(),
            cache: cache.map(Path::to_owned),
            modules: [None, None],
            workspaces: facts.iter().map(workspace).collect::<Ran<_>>()?,
            mailbox: HostWords::new(gpu, mailbox::OUTPUTS + outputs)?,
            facts,
        };
        regions.modules[usize::from(resumes)] = Some(regions.module(image)?);
        Ok(regions)
    }

    fn module(&self, image: &[u8]) -> Ran<Module> {
        let names: Vec<_> = self.facts.iter().map(|facts| facts.name.as_str()).collect();
        let module = Module::load(&self.gpu, image, &names)?;
        for (kernel, facts) in self.facts.iter().enumerate() {
            if module.resident_blocks(kernel, Region::THREADS as u32, facts.shared_bytes as u32)? == 0 {
                return Err(RunError::Fault("one of its blocks does not fit a multiprocessor".into()));
            }
        }
        Ok(module)
    }

    pub fn visit(&self, region: RegionId, pool: &Pool, arena_bytes: u64) -> Ran<Visit> {
        let home_bytes = self.facts[slot(region)].home_bytes;
        let first = pool.allocate(home_bytes + arena_bytes)?;
        Ok(Visit { region, next: first.address() + home_bytes, parts: vec![first], resume: 0, turn: 0 })
    }

    /// Starts the region, or resumes it. This does not wait.
    pub fn launch(
        &mut self,
        visit: &Visit,
        launch: abi::Launch,
        registers: &Registers<Buffer>,
        limit: Option<Duration>,
    ) -> Ran<()> {
        let form = usize::from(visit.resume != 0 || limit.is_some());
        if self.modules[form].is_none() {
            let source = generate(&self.plan, Parts::regions(form == 1)).text;
            let image = super::cache::compiled(&source, self.gpu.architecture, self.cache.as_deref())?;
            self.modules[form] = Some(self.module(&image)?);
        }
        let ([partials, saved], last) =
            (&self.workspaces[slot(visit.region)], &visit.parts[visit.parts.len() - 1]);
        let start = abi::Visit {
            launch: abi::Launch { workspace: partials.address(), ..launch },
            mailbox: self.mailbox.device_address(),
            saved: saved.address(),
            home: visit.parts[0].address(),
            next: visit.next,
            end: last.address() + last.bytes(),
            resume: visit.resume,
            turn: visit.turn,
            limit: limit.and_then(|limit| limit.as_nanos().try_into().ok()).unwrap_or(abi::NO_LIMIT),
        };
        let inputs =
            self.plan.regions[visit.region].inputs.iter().map(|&input| match self.plan.registers[input] {
                RegType::Scalar(_) => registers.bits(input.into()),
                RegType::Buffer(_) => registers.buffers[slot(input)].as_ref().map_or(0, Buffer::address),
            });
        let mut words: Vec<_> = start.words().chain(inputs).collect();
        self.mailbox.set(mailbox::STATUS, 0);
        let shape = super::Geometry {
            blocks: blocks(&self.gpu),
            threads: Region::THREADS as u64,
            shared_bytes: self.facts[slot(visit.region)].shared_bytes,
            ..Default::default()
        };
        self.modules[form]
            .iter()
            .try_for_each(|module| module.launch_together(slot(visit.region), &shape, &mut words))
    }

    /// How the last launch ended, and the barriers that it passed. The device must be idle.
    pub fn collect(&self, visit: &mut Visit, registers: &mut Registers<Buffer>) -> (Ending, u64) {
        let get = |word| self.mailbox.get(word);
        (visit.next, visit.resume, visit.turn) = (get(mailbox::NEXT), get(mailbox::EXIT), get(mailbox::TURN));
        let ending = match get(mailbox::STATUS) {
            mailbox::DONE => Ending::Done,
            mailbox::NEEDS_ROOM => Ending::NeedsRoom(get(mailbox::NEEDED)),
            mailbox::PAUSED => Ending::Paused,
            _ => return (Ending::Failed, 0),
        };
        if ending == Ending::Done {
            let region = &self.plan.regions[visit.region];
            let given: Vec<_> =
                region.inputs.iter().filter_map(|&input| registers.buffers[slot(input)].clone()).collect();
            for (&output, word) in region.outputs.iter().zip((mailbox::OUTPUTS..).map(get)) {
                match self.plan.registers[output] {
                    RegType::Scalar(ty) => {
                        registers.scalars[slot(output)] = Scalar::from_bits(ty, word).bits()
                    }
                    RegType::Buffer(_) => {
                        let same = given.iter().find(|buffer| buffer.address() == word).cloned();
                        registers.buffers[slot(output)] =
                            same.or_else(|| visit.parts.iter().find_map(|part| part.tail(word)));
                    }
                }
            }
        }
        (ending, get(mailbox::BARRIERS))
    }
}
