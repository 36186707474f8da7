//! Times transfers that run at once, between any of the host's and the cards' memories.
//!
//! A transfer adds up its sources, as 32-bit words, and writes the sum to each of its destinations.

mod cpu;
mod feasible;
mod nodes;
pub(crate) mod pattern;
mod together;
mod transfer;

use std::num::NonZeroUsize;
use std::time::Duration;

pub use feasible::Obstacle;
pub(crate) use nodes::Nodes;
pub(crate) use transfer::Home;
pub use transfer::{Executor, Memory, Transfer};

use crate::RunError;
use crate::cuda::{CardTransfer, Cards};
use cpu::CpuTransfer;
use together::{Span, Worker};

/// Rounds that are not timed, in which pages are mapped, kernels loaded and clocks raised.
const WARM_UP_ROUNDS: usize = 3;

/// Why a test did not give its times.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    /// It cannot run on this machine.
    #[error("{0}: {1}")]
    Refused(Box<Transfer>, Obstacle),
    /// A device or the system reported an error.
    #[error("{0}: {1}")]
    Failed(Box<Transfer>, Fault),
}

/// What went wrong with a transfer that was started.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The driver or NVRTC reported an error.
    #[error(transparent)]
    Device(#[from] RunError),
    /// A thread could not be started, or kept to its NUMA node.
    #[error("a thread could not be started on its node: {0}")]
    Thread(#[from] std::io::Error),
    /// The host has no room.
    #[error("the host has no room for {0} bytes")]
    NoRoom(usize),
    /// A destination does not hold what was sent.
    #[error("the wrong bytes arrived in {0}, first in the word at byte {1}")]
    WrongBytes(Memory, usize),
    /// A transfer with no destination did not read what its sources hold.
    #[error("the bytes that were read do not add up to those in the source")]
    WrongSum,
}

/// The median times of a test.
#[derive(Clone, Debug)]
pub struct Times {
    /// For each transfer: by the card's clock if a card runs it, and otherwise by the host's.
    pub transfers: Vec<Duration>,
    /// From the first start to the last end, by the host's clock.
    pub whole: Duration,
}

/// This machine's NUMA nodes and cards.
pub struct Hardware {
    nodes: Nodes,
    cards: Cards,
}

enum Prepared {
    Cpu(CpuTransfer),
    Card(CardTransfer),
}

impl Hardware {
    /// Looks at what there is. Having no card is no error, and no card is opened before a test needs it.
    pub fn survey() -> Self {
        Self { nodes: Nodes::survey(), cards: Cards::survey() }
    }

    /// The name of each card, or why there is none.
    pub fn cards(&self) -> Result<Vec<&str>, &str> {
        Ok(self.cards.all()?.iter().map(|card| card.name.as_str()).collect())
    }

    /// Checks that these transfers can run at once, and compiles the kernels that they need.
    ///
    /// # Errors
    /// The first transfer that cannot, and why.
    pub fn check(&mut self, test: &[Transfer]) -> Result<(), TransferError> {
        feasible::check(self, test)?;
        test.iter().try_for_each(|transfer| self.cards.compile_for(transfer).map_err(failed(transfer)))
    }

    /// Runs the transfers at once, `rounds` times after a warm-up, and checks every byte that arrived.
    ///
    /// # Errors
    /// As for [`Self::check`], trouble with a device, or wrong bytes.
    pub fn run(&mut self, test: &[Transfer], rounds: NonZeroUsize) -> Result<Times, TransferError> {
        self.check(test)?;
        let prepared = test.iter().map(|transfer| self.prepare(transfer).map_err(failed(transfer)));
        let mut prepared = prepared.collect::<Result<Vec<_>, _>>()?;

        let (mut workers, mut owners) = (Vec::new(), Vec::new());
        for (index, transfer) in prepared.iter_mut().enumerate() {
            match transfer {
                Prepared::Cpu(transfer) => workers.extend(transfer.workers()),
                Prepared::Card(transfer) => {
                    workers.push(Worker { node: None, step: Box::new(|| Ok(Some(transfer.run()?))) });
                }
            }
            owners.resize(workers.len(), index);
        }
        let all_rounds = WARM_UP_ROUNDS.saturating_add(rounds.get());
        let spans = together::run(workers, &self.nodes, all_rounds)
            .map_err(|(worker, fault)| failed(&test[owners[worker]])(fault))?;

        for (transfer, prepared) in test.iter().zip(&prepared) {
            match prepared {
                Prepared::Cpu(prepared) => prepared.verify(transfer),
                Prepared::Card(prepared) => prepared.verify(transfer),
            }
            .map_err(failed(transfer))?;
        }
        let median = |time_of: &dyn Fn(usize) -> Duration| {
            let mut times: Vec<_> = (WARM_UP_ROUNDS..all_rounds).map(time_of).collect();
            times.sort_unstable();
            times[times.len() / 2]
        };
        let transfers = (0..test.len()).map(|index| {
            let own = &spans[owners.partition_point(|&o| o < index)..owners.partition_point(|&o| o <= index)];
            median(&|round| own[0][round].on_card.unwrap_or_else(|| Span::cover(own, round)))
        });
        Ok(Times { transfers: transfers.collect(), whole: median(&|round| Span::cover(&spans, round)) })
    }

    fn prepare(&mut self, transfer: &Transfer) -> Result<Prepared, Fault> {
        match transfer.executor {
            Executor::Cpu(node) => CpuTransfer::new(transfer, node, &self.nodes).map(Prepared::Cpu),
            Executor::Kernel(card) | Executor::CopyEngine(card) => {
                CardTransfer::new(transfer, card, &mut self.cards, &self.nodes).map(Prepared::Card)
            }
        }
    }
}

fn failed<E: Into<Fault>>(transfer: &Transfer) -> impl FnOnce(E) -> TransferError {
    |fault| TransferError::Failed(transfer.clone().into(), fault.into())
}
