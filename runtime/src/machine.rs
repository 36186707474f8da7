//! What things cost on a machine, and the file that keeps that.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};
use syncut_analysis::Prices;
use syncut_codegen::cost::Work;
use syncut_codegen::plan::Shape;
use syncut_ir::Error;

const VERSION: u64 = 1;
/// No real figure is outside this, and no sum of such figures overflows.
pub(crate) const PLAUSIBLE: std::ops::RangeInclusive<f64> = 1e-6..=1e9;
/// The statements in one of the dependent steps that calibration times.
const STATEMENTS_PER_STEP: f64 = 3.0;
const STEPS_PER_DYNAMIC_PHASE: f64 = 100.0;
/// How long other teams take to meet, against a grid with one block on each multiprocessor.
const BLOCK_BARRIER: f64 = 0.15;
const CLUSTER_BARRIER: f64 = 0.6;
const WIDE_BARRIER: f64 = 1.5;

/// What things cost on a machine. Times are in nanoseconds, and bandwidths in GB/s. It displays as the file
/// that [`Self::parse`] reads.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MachineProfile {
    /// The card's name.
    pub device: String,
    /// What a blocking read of a scalar adds to a stream of launches.
    pub read: f64,
    /// The same for four scalars in one transfer, apart from the launch that gathers them.
    pub batched_read: f64,
    /// A write of a scalar, which does not block.
    pub write: f64,
    /// A launch of a small kernel.
    pub launch: f64,
    /// A small reduction, from its start to its end.
    pub reduction: f64,
    /// A small phase of a persistent kernel, with its grid barrier.
    pub barrier: f64,
    /// An iteration of a graph that loops over four small kernels and one that decides.
    pub graph_iteration: f64,
    /// A small phase of a region that runs as a graph, where a kernel must first look up its parameters.
    pub graph_phase: f64,
    /// A multiplication, a shift and an addition on one GPU thread, which depend on the step before.
    pub step: f64,
    /// The bandwidth from ordinary host memory to the device.
    pub to_device: f64,
    /// The bandwidth back.
    pub to_host: f64,
    /// The bytes that a kernel reads and writes, together.
    pub on_device: f64,
}

impl Default for MachineProfile {
    /// Round figures for an H200.
    fn default() -> Self {
        Self {
            device: "a large card".into(),
            read: 11_000.0,
            batched_read: 10_000.0,
            write: 5_000.0,
            launch: 5_000.0,
            reduction: 6_000.0,
            barrier: 1_200.0,
            graph_iteration: 8_300.0,
            graph_phase: 3_500.0,
            step: 9.0,
            to_device: 10.0,
            to_host: 10.0,
            on_device: 3_500.0,
        }
    }
}

impl MachineProfile {
    /// Reads a profile. A figure that it leaves out keeps its default.
    ///
    /// # Errors
    /// Text that is no profile, or one of a later version. The error has the line.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.strip_prefix('\u{feff}').unwrap_or(text);
        let fields: Map<String, Json> = serde_json::from_str(text).map_err(|error| {
            let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
            let place = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
            let place = (0..=place.min(text.len())).rfind(|&at| text.is_char_boundary(at)).unwrap_or(0);
            let message = error.to_string();
            let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
            Error::at_offset(format!("this is not a machine profile: {cause}"), text, place)
        })?;
        let wrong = |name: &str, message: String| {
            Error::at_offset(message, text, text.rfind(&format!("\"{name}\"")).unwrap_or(0))
        };
        match fields.get("version") {
            Some(version) if version.as_u64() == Some(VERSION) => {}
            Some(other) => {
                return Err(wrong(
                    "version",
                    format!("this syncut reads machine profiles of version {VERSION}, not {other}"),
                ));
            }
            None => return Err(wrong("version", "a machine profile must have a `version`".into())),
        }
        // Each field is checked here, where its name gives its line.
        let known = json!(File::of(&Self::default()));
        let (least, most) = PLAUSIBLE.into_inner();
        for (name, value) in &fields {
            let problem = match known.get(name) {
                None => format!("a machine profile has no figure `{}`", name.escape_debug()),
                Some(Json::String(_)) if value.is_string() => continue,
                Some(Json::String(_)) => format!("`{name}` must be a string"),
                Some(_) if value.as_f64().is_some_and(|figure| PLAUSIBLE.contains(&figure)) => continue,
                Some(_) => format!("`{name}` must be a number from {least} to {most}, not {value}"),
            };
            return Err(wrong(name, problem));
        }
        Figures::deserialize(fields)
            .map_err(|error| Error::new(format!("this is not a machine profile: {error}")))
    }

    /// What the pass should weigh its choices by.
    pub fn prices(&self) -> Prices {
        let mut prices = Prices::default();
        [prices.sync, prices.launch, prices.step] =
            [self.read, self.launch, self.statement()].map(|price| price.ceil() as u32);
        prices
    }

    /// A scalar statement on one GPU thread.
    pub(crate) fn statement(&self) -> f64 {
        self.step / STATEMENTS_PER_STEP
    }

    /// Some points of a kernel, however few.
    pub(crate) fn kernel(&self, (points, each): (f64, Work)) -> f64 {
        each.throughput(points, self.on_device).max(each.depth() * self.statement())
    }

    /// A node of a graph that only decides.
    pub(crate) fn graph_node(&self) -> f64 {
        self.graph_iteration / 5.0
    }

    /// What a dynamic region adds to a phase, for its scalar code and its arrays.
    pub(crate) fn dynamic_phase(&self) -> f64 {
        STEPS_PER_DYNAMIC_PHASE * self.step
    }

    /// A small phase of a region, with the wait for its end.
    pub(crate) fn phase(&self, shape: Shape) -> f64 {
        match shape {
            Shape::Block => BLOCK_BARRIER * self.barrier,
            Shape::Cluster => CLUSTER_BARRIER * self.barrier,
            Shape::Narrow => self.barrier,
            Shape::Wide => WIDE_BARRIER * self.barrier,
            Shape::Graph => self.graph_phase,
        }
    }
}

impl fmt::Display for MachineProfile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", json!(File::of(self)))
    }
}

#[derive(Serialize)]
struct File<'a> {
    version: u64,
    #[serde(flatten, with = "Figures")]
    profile: &'a MachineProfile,
}

impl<'a> File<'a> {
    fn of(profile: &'a MachineProfile) -> Self {
        Self { version: VERSION, profile }
    }
}

/// The names in the file. They are not on the public type, which would then promise serde's traits.
#[derive(Serialize, Deserialize)]
#[serde(remote = "MachineProfile", default = "MachineProfile::default")]
struct Figures {
    device: String,
    #[serde(rename = "read_ns")]
    read: f64,
    #[serde(rename = "batched_read_ns")]
    batched_read: f64,
    #[serde(rename = "write_ns")]
    write: f64,
    #[serde(rename = "launch_ns")]
    launch: f64,
    #[serde(rename = "reduction_ns")]
    reduction: f64,
    #[serde(rename = "barrier_ns")]
    barrier: f64,
    #[serde(rename = "graph_iteration_ns")]
    graph_iteration: f64,
    #[serde(rename = "graph_phase_ns")]
    graph_phase: f64,
    #[serde(rename = "step_ns")]
    step: f64,
    #[serde(rename = "to_device_gb_s")]
    to_device: f64,
    #[serde(rename = "to_host_gb_s")]
    to_host: f64,
    #[serde(rename = "on_device_gb_s")]
    on_device: f64,
}
