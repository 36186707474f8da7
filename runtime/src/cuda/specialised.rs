//! Keeps the builds of kernels that take some of the host's registers to be constants.
//!
//! Such a build is compiled in the background, and is mostly the quicker. But unrolling can also cost it registers. So
//! the first few launches of each build are timed, and one that turns out slower is given up.

use std::sync::Arc;
use std::time::{Duration, Instant};

use syncut_codegen::cuda::{Build, Compiled, generate};
use syncut_codegen::plan::{KernelId, Plan, Reg};
use syncut_ir::{Scalar, SideTable};

use super::background::Job;
use super::kernels::Loaded;
use super::pool::Buffer;
use super::resources::Resources;
use crate::device::Registers;
use crate::driver::{Event, Module};
use crate::error::RunResult;

/// The launches of each build that are timed.
const SAMPLES: usize = 2;
/// A build is given up if it takes this many times as long as the other, and this long besides.
const TOLERANCE: (f64, Duration) = (1.02, Duration::from_micros(3));

enum Stage {
    Compiling(Job, Box<Compiled>, Instant),
    /// Until it has been judged.
    OnTrial(Arc<Loaded>),
    Kept(Arc<Loaded>),
    GivenUp,
}

struct Candidate {
    constants: Vec<(Reg, Scalar)>,
    stage: Stage,
    /// The start and the end of some launches: of the usual build, and of this one.
    samples: [Vec<[Event; 2]>; 2],
}

impl Candidate {
    fn suits(&self, registers: &Registers<Buffer>) -> bool {
        self.constants.iter().all(|&(reg, value)| registers.bits(reg.into()) == value.bits())
    }
}

pub(super) struct Specialised {
    plan: Arc<Plan>,
    resources: Arc<Resources>,
    candidates: SideTable<KernelId, Candidate>,
    /// Those that have all their samples.
    sampled: Vec<KernelId>,
    /// Those that have been replaced, of which launches may still be on their way.
    retired: Vec<Candidate>,
    pub loading_time: Duration,
}

impl Specialised {
    pub fn new(plan: &Arc<Plan>, resources: &Arc<Resources>) -> Self {
        let (candidates, sampled, retired, loading_time) = Default::default();
        Self { plan: plan.clone(), resources: resources.clone(), candidates, sampled, retired, loading_time }
    }

    /// This replaces the kernel's last such build. A program with a bundle must not need NVRTC.
    pub fn start(&mut self, id: KernelId, constants: &[(Reg, Scalar)]) {
        if self.resources.compiler.has_bundle() {
            return;
        }
        let start = Instant::now();
        let (source, facts) =
            generate(&self.plan, &self.plan.kernels[id].specialised(constants), Build::Compact);
        let stage = self
            .resources
            .compiler
            .start(source)
            .map_or(Stage::GivenUp, |job| Stage::Compiling(job, facts.into(), start));
        let candidate = Candidate { constants: constants.into(), stage, samples: Default::default() };
        self.retired.extend(self.candidates.insert(id, candidate));
        self.loading_time += start.elapsed();
    }

    /// Waits for each build until it has been compiling for this long, and says whether all are done.
    pub fn await_all(&mut self, patience: Duration) -> bool {
        let mut are_done = true;
        for id in Vec::from_iter(self.candidates.iter().map(|(id, _)| id)) {
            are_done &= self.finish(id, patience);
        }
        are_done
    }

    fn finish(&mut self, id: KernelId, patience: Duration) -> bool {
        let stage = &mut self.candidates[id].stage;
        let Stage::Compiling(job, facts, began) = stage else { return true };
        let start = Instant::now();
        if let Some(image) = job.finish(patience.saturating_sub(start - *began)) {
            let module = image.and_then(|image| Module::load(&self.resources.gpu, &image, &[&facts.name]));
            let loaded = module.and_then(|module| {
                Loaded::new(module.into(), &self.plan.kernels[id], Compiled::clone(facts))
            });
            *stage = loaded.map_or(Stage::GivenUp, Stage::OnTrial);
        }
        self.loading_time += start.elapsed();
        !matches!(stage, Stage::Compiling(..))
    }

    /// The build for a launch, if there is one. The usual build runs until it has been timed.
    pub fn get(&mut self, id: KernelId, registers: &Registers<Buffer>) -> Option<Arc<Loaded>> {
        self.candidates.get(id).filter(|candidate| candidate.suits(registers))?;
        self.finish(id, Duration::ZERO);
        match &self.candidates[id] {
            Candidate { stage: Stage::OnTrial(_), samples: [usual, _], .. } if usual.is_empty() => None,
            Candidate { stage: Stage::OnTrial(loaded) | Stage::Kept(loaded), .. } => Some(loaded.clone()),
            _ => None,
        }
    }

    /// Launches a kernel, and times that if a sample of its build is wanted.
    pub fn timing(
        &mut self,
        id: KernelId,
        is_specialised: bool,
        registers: &Registers<Buffer>,
        launch: impl FnOnce() -> RunResult<()>,
    ) -> RunResult<()> {
        let is_open = |own: &&mut Candidate| {
            matches!(own.stage, Stage::Compiling(..) | Stage::OnTrial(_)) && own.suits(registers)
        };
        let samples = self
            .candidates
            .get_mut(id)
            .filter(is_open)
            .map(|own| &mut own.samples[usize::from(is_specialised)]);
        let Some(samples) = samples.filter(|samples| samples.len() < SAMPLES) else { return launch() };
        let [start, end] = [Event::timed(&self.resources.gpu)?, Event::timed(&self.resources.gpu)?];
        start.record().and_then(|()| launch()).and_then(|()| end.record())?;
        samples.push([start, end]);
        self.sampled.extend((is_specialised && samples.len() == SAMPLES).then_some(id));
        Ok(())
    }

    /// Decides on the builds that have been timed. The device must be idle.
    pub fn judge(&mut self) -> RunResult<()> {
        self.retired.clear();
        for id in self.sampled.drain(..) {
            let candidate = &mut self.candidates[id];
            let Stage::OnTrial(loaded) = &candidate.stage else { continue };
            let mut least = [Duration::MAX; 2];
            for (least, samples) in least.iter_mut().zip(std::mem::take(&mut candidate.samples)) {
                for [start, end] in samples {
                    *least = end.since(&start)?.min(*least);
                }
            }
            let [usual, own] = least;
            let is_slower = own.saturating_sub(TOLERANCE.1).as_secs_f64() > TOLERANCE.0 * usual.as_secs_f64();
            log::debug!("{id:?} takes {own:?} when it is specialised, and {usual:?} otherwise");
            candidate.stage = if is_slower { Stage::GivenUp } else { Stage::Kept(loaded.clone()) };
        }
        Ok(())
    }
}
