//! Runs the first entry point on values, from their upload to the download of its results.

use std::time::{Duration, Instant};

use super::Context;
use crate::error::RunResult;
use crate::meter::Tracer;
use crate::{Array, Counts, Outcome, Profile, Value};

impl Context {
    /// A run is timed from its arguments being on the device until its work is done. If arrays may move, it is from their
    /// being on the host until its results are.
    pub(crate) fn run_first_entry(
        &self,
        args: &[Value],
        runs: usize,
        trace: Tracer<'_>,
    ) -> RunResult<Outcome> {
        let (scheduler, entry) = (&self.scheduler, &self.scheduler.entries[0]);
        let (moves, profiles) = (scheduler.moves_arrays, self.state().options.profile);
        self.compute_constants(trace)?;
        let waited = || self.each_state().map(|state| state.jit.waited()).sum::<Duration>();
        let (mut kept, mut results) = (vec![None::<Array>; args.len()], Vec::new());
        let (mut times, mut trial_time, mut predicted_time) = (Vec::new(), Duration::ZERO, None);
        for run in 0..runs {
            // The old arrays go first, so that the new ones can take their memory.
            results.clear();
            let mut given = Vec::new();
            for ((kept, arg), &(_, is_consumed)) in kept.iter_mut().zip(args).zip(&entry.params) {
                let array =
                    kept.take().map_or_else(|| self.upload(arg.ty(), arg.shape(), arg.bytes()), Ok)?;
                *kept = (!is_consumed && !moves).then(|| array.clone());
                given.push(array);
            }
            // The first run has shown that the program ends, and has filled the pool.
            if run == 1 {
                let start = Instant::now();
                scheduler.settle(&entry.name, &given, true, trace)?;
                trial_time = start.elapsed();
                given = if moves { args.iter().cloned().map(Array::from).collect() } else { given };
            }
            scheduler.sync(trace)?;
            for mut state in self.each_state() {
                state.runner.begin_run(profiles && !moves);
            }
            let (loaded, clock, start) = (waited(), scheduler.clock(), Instant::now());
            results = scheduler.call_to_end(&entry.name, given, trace)?;
            times.push(start.elapsed().saturating_sub(waited() - loaded));
            predicted_time = scheduler.clock().zip(clock).map(|(end, start)| end - start);
        }
        let mut counts = self.counts();
        let on_host = self.state().with_device(|runner| runner.take_profile())?;
        let values = results.iter().map(|result| self.read(result)).collect::<RunResult<_>>()?;
        let uploaded = args
            .iter()
            .filter(|arg| !moves && !arg.shape().is_empty())
            .map(|array| array.bytes().len() as u64);
        counts = Counts {
            bytes_to_device: counts.bytes_to_device + uploaded.sum::<u64>(),
            bytes_to_host: self.counts().bytes_to_host,
            ..counts
        };
        let profile = on_host.or_else(|| profiles.then(|| Profile::of_calls(self.take_schedule())));
        let (loading_time, host_loops) = (waited(), self.host_loops());
        Ok(Outcome { values, counts, times, predicted_time, loading_time, trial_time, host_loops, profile })
    }
}
