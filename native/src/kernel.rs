//! Compiles the kernels of a plan as they are needed, and runs them.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use syncut_codegen::plan::{Calls, DeviceFuncId, DeviceOp, Kernel, KernelId, Plan, Reg, Schedule, ops};

use crate::abi::{Checks, Part, task};
use crate::code::{Code, CompileError};
use crate::emit::{self, Callees};
use crate::storage::Span;
use crate::worker::{Stop, Worker};

/// The native code of a plan's kernels, with one kind of checks.
pub struct Compiler {
    plan: Arc<Plan>,
    checks: Checks,
    functions: FxHashMap<DeviceFuncId, Arc<Code>>,
    kernels: FxHashMap<(KernelId, Part), NativeKernel>,
}

/// The code for one part of a kernel. A clone is the same code.
#[derive(Clone)]
pub struct NativeKernel {
    code: Arc<Code>,
    part: Part,
    is_scan: bool,
    /// The words in a tuple.
    width: usize,
}

/// The values of a kernel's parameters. Each thread needs its own.
#[derive(Clone)]
pub struct Arguments(Vec<u64>);

/// What one run of a [`Part`] is to do.
#[derive(Default)]
pub struct Task<'a> {
    /// The points or segments; the positions in `segment`; or for [`Part::Merge`] the tuples.
    pub range: Range<u64>,
    /// The segment that is shared among threads.
    pub segment: u64,
    /// The tuples that it gives or takes.
    pub tuples: &'a mut [u64],
    /// For [`Part::Spread`]: the total of the segment's elements before the range.
    pub carry: &'a [u64],
}

impl Compiler {
    /// Nothing is compiled yet.
    pub fn new(plan: Arc<Plan>, checks: Checks) -> Self {
        Self { plan, checks, functions: FxHashMap::default(), kernels: FxHashMap::default() }
    }

    /// Whether [`Self::kernel`] would have nothing to compile.
    pub fn has(&self, id: KernelId, part: Part) -> bool {
        self.kernels.contains_key(&(id, part))
    }

    /// A part that the kernel's schedule has.
    ///
    /// # Errors
    /// If this machine can run no new code.
    pub fn kernel(&mut self, id: KernelId, part: Part) -> Result<NativeKernel, CompileError> {
        if let Some(known) = self.kernels.get(&(id, part)) {
            return Ok(known.clone());
        }
        let (plan, checks) = (self.plan.clone(), self.checks);
        let kernel = &plan.kernels[id];
        self.compile_functions(kernel)?;
        let code = self.code(kernel.schedule.ops(), |b, callees| {
            emit::kernel(b, &plan, callees, checks, kernel, part)
        })?;
        let (is_scan, width) = match &kernel.schedule {
            Schedule::Threads { .. } | Schedule::Blocks { .. } => (false, 0),
            Schedule::Reduce(parts) => (false, parts.left.len()),
            Schedule::Scan(parts) => (true, parts.left.len()),
        };
        Ok(self.kernels.entry((id, part)).or_insert(NativeKernel { code, part, is_scan, width }).clone())
    }

    /// Compiles all that a kernel may come to call.
    fn compile_functions(&mut self, kernel: &Kernel) -> Result<(), CompileError> {
        let (plan, checks) = (self.plan.clone(), self.checks);
        let (mut missing, mut pending) =
            (BTreeSet::new(), Vec::from_iter(kernel.schedule.ops().filter_map(Calls::call)));
        while let Some(call) = pending.pop() {
            if !self.functions.contains_key(&call.func) && missing.insert(call.func) {
                pending.extend(ops(&plan.device_funcs[call.func].body).filter_map(Calls::call));
            }
        }
        // In the plan's order, each comes after the others that it calls.
        for id in missing {
            let func = &plan.device_funcs[id];
            let code =
                self.code(ops(&func.body), |b, callees| emit::function(b, &plan, callees, checks, func))?;
            self.functions.insert(id, code);
        }
        Ok(())
    }

    fn code<'a>(
        &self,
        ops: impl Iterator<Item = &'a DeviceOp>,
        emit: impl FnOnce(cranelift_frontend::FunctionBuilder<'_>, Callees),
    ) -> Result<Arc<Code>, CompileError> {
        let called = ops.filter_map(|op| self.functions.get_key_value(&op.call()?.func));
        let (callees, held) = called.map(|(&id, code)| ((id, code.entry), code.clone())).unzip();
        Code::new(held, |b| emit(b, callees)).map(Arc::new)
    }
}

impl Arguments {
    /// Those of a kernel, from the registers that it reads.
    pub fn new(
        kernel: &Kernel,
        plan: &Plan,
        scalar: impl Fn(Reg) -> u64,
        mut buffer: impl FnMut(Reg) -> Span,
    ) -> Self {
        let mut words = Vec::with_capacity(task::WORDS + 2 * kernel.params.len());
        words.resize(task::WORDS, 0);
        for &param in &kernel.params {
            if plan.is_buffer(param) {
                let span = buffer(param);
                words.extend([span.address, span.length]);
            } else {
                words.push(scalar(param));
            }
        }
        Self(words)
    }
}

impl NativeKernel {
    /// Runs it on this thread.
    ///
    /// # Safety
    /// The arguments must be this kernel's. Each of their spans must be valid, of storage that has the register's
    /// elements and suits the code's checks, and which only this launch's tasks use meanwhile.
    ///
    /// # Errors
    /// The first reason to stop.
    pub unsafe fn run(
        &self,
        worker: &mut Worker<'_>,
        arguments: &mut Arguments,
        task: Task<'_>,
    ) -> Result<(), Stop> {
        let (tuples, carried) = match self.part {
            Part::Whole | Part::Concurrent => (0, 0),
            Part::Fold if !self.is_scan => (1, 0),
            Part::Fold | Part::Merge => (task.range.end - task.range.start, 0),
            Part::Spread => (task.range.end - task.range.start, self.width),
        };
        assert!(task.tuples.len() >= tuples as usize * self.width && task.carry.len() >= carried);
        let words = &mut arguments.0;
        (words[task::START], words[task::END], words[task::SEGMENT]) =
            (task.range.start, task.range.end, task.segment);
        (words[task::TUPLES], words[task::CARRY]) =
            (task.tuples.as_mut_ptr() as u64, task.carry.as_ptr() as u64);
        // SAFETY: the task's words have been checked, and the caller vouches for the others.
        unsafe { worker.run(self.code.entry, words.as_mut_ptr()) }
    }
}
