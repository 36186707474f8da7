//! A transfer that a card runs, with a kernel or with its copy engine, on a stream of its own.

mod cards;
mod memory;
mod stream;

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::sys::{self, CUresult, CUstream};

use super::driver::checked;
use crate::error::Ran;
use crate::transfers::{Executor, Fault, Home, Memory, Nodes, Transfer, pattern};
pub use cards::Cards;
use cards::{Context, THREADS};
use memory::{Allocation, Location};
use stream::TimedStream;

pub struct CardTransfer {
    /// First, so that it is dropped, and so idle, before what it uses.
    stream: TimedStream,
    /// `None` for the copy engine.
    kernel: Option<Kernel>,
    /// The sources, and then the destinations.
    memories: Vec<Allocation>,
    /// What each thread of a kernel has read, if there is no destination.
    sums: Option<Allocation>,
    bytes: usize,
}

// SAFETY: the driver's handles belong to no thread, and each use enters their context first.
unsafe impl Send for CardTransfer {}

impl CardTransfer {
    /// The transfer must have passed the check of what this machine can run.
    pub fn new(transfer: &Transfer, card: usize, cards: &mut Cards, nodes: &Nodes) -> Result<Self, Fault> {
        let (context, words) = (cards.context(card)?, transfer.words());
        let mut memories = Vec::new();
        for (position, memory) in transfer.memories().enumerate() {
            let filled = |allocation: Allocation| {
                allocation.fill(|range| pattern::initial(transfer, position, range)).map(|()| allocation)
            };
            memories.push(match (memory, memory.home()) {
                (_, Home::Card(owner)) => {
                    cards.connect(card, owner)?;
                    filled(Allocation::on_device(cards.context(owner)?, words)?)?
                }
                (Memory::Unpinned(_), Home::Node(node)) => {
                    nodes.on(node, || filled(Allocation::unpinned(context.clone(), words)?))?
                }
                (_, Home::Node(node)) => {
                    nodes.on(node, || filled(Allocation::pinned(context.clone(), words)?))?
                }
            });
        }
        let (mut kernel, mut sums) = (None, None);
        if let Executor::Kernel(_) = transfer.executor {
            if transfer.destinations.is_empty() {
                sums = Some(Allocation::on_device(context.clone(), transfer.units * THREADS)?);
            }
            let mut parameter = vec![words as u64, sums.as_ref().map_or(Ok(0), Allocation::device_address)?];
            for memory in &memories {
                parameter.push(memory.device_address()?);
            }
            kernel = Some(Kernel::load(
                context.clone(),
                cards.image(card, transfer)?,
                transfer.units as u32,
                parameter,
            )?);
        }
        Ok(Self { stream: TimedStream::new(context)?, kernel, memories, sums, bytes: transfer.bytes })
    }

    /// Runs it once.
    pub fn run(&mut self) -> Ran<Duration> {
        self.stream.time(|stream| match &mut self.kernel {
            Some(kernel) => kernel.launch(stream),
            // SAFETY: each has `bytes` bytes, and they outlive the stream's work.
            None => unsafe { copy(&self.memories, self.bytes, stream) },
        })
    }

    pub fn verify(&self, transfer: &Transfer) -> Result<(), Fault> {
        if let Some(sums) = &self.sums {
            let mut partial = Vec::new();
            sums.inspect(|_, words| {
                partial.push(pattern::sum(words));
                Ok(())
            })?;
            return pattern::verify_sums(transfer, &partial);
        }
        (0..).zip(&self.memories[transfer.sources.len()..]).try_for_each(|(destination, memory)| {
            memory.inspect(|first, words| pattern::verify(transfer, destination, first, words))
        })
    }
}

/// Enqueues one plain copy, or with no source a fill.
///
/// # Safety
/// Each memory must have `bytes` bytes, which nothing else touches until the stream is idle.
unsafe fn copy(memories: &[Allocation], bytes: usize, stream: CUstream) -> CUresult {
    use Location::{Device, Host};
    // SAFETY: the caller's promise.
    unsafe {
        match memories {
            [Allocation { location: Device(to), .. }] => {
                sys::cuMemsetD32Async(*to, pattern::FILLER, bytes / size_of::<u32>(), stream)
            }
            [source, destination] => match (source.location, destination.location) {
                (Host(from), Device(to)) => sys::cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, stream),
                (Device(from), Host(to)) => sys::cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, stream),
                (Device(from), Device(to)) if Arc::ptr_eq(&source.context, &destination.context) => {
                    sys::cuMemcpyDtoDAsync_v2(to, from, bytes, stream)
                }
                (Device(from), Device(to)) => sys::cuMemcpyPeerAsync(
                    to,
                    destination.context.handle,
                    from,
                    source.context.handle,
                    bytes,
                    stream,
                ),
                (Host(_), Host(_)) => CUresult::CUDA_ERROR_NOT_SUPPORTED,
            },
            _ => CUresult::CUDA_ERROR_NOT_SUPPORTED,
        }
    }
}

struct Kernel {
    context: Arc<Context>,
    module: sys::CUmodule,
    function: sys::CUfunction,
    blocks: u32,
    /// The words of the struct `Transfer` in `transfer.cu`.
    parameter: Vec<u64>,
}

impl Kernel {
    fn load(context: Arc<Context>, image: &[u8], blocks: u32, parameter: Vec<u64>) -> Ran<Self> {
        context.enter()?;
        let mut module = null_mut();
        // SAFETY: the image is NVRTC's, and describes its own length.
        checked(unsafe { sys::cuModuleLoadData(&mut module, image.as_ptr().cast()) })?;
        let mut kernel = Self { context, module, function: null_mut(), blocks, parameter };
        // SAFETY: the module is loaded, and the driver only writes the handle.
        checked(unsafe {
            sys::cuModuleGetFunction(&mut kernel.function, module, c"transfer_words".as_ptr())
        })?;
        Ok(kernel)
    }

    fn launch(&mut self, stream: CUstream) -> CUresult {
        let (mut parameters, threads) = ([self.parameter.as_mut_ptr().cast::<c_void>()], THREADS as u32);
        // SAFETY: the kernel's one parameter is a struct of as many words, which the driver copies at once.
        unsafe {
            sys::cuLaunchKernel(
                self.function,
                self.blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                parameters.as_mut_ptr(),
                null_mut(),
            )
        }
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        _ = self.context.enter();
        // SAFETY: its function is only reachable through `self`.
        _ = unsafe { sys::cuModuleUnload(self.module) };
    }
}
