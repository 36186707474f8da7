//! From Futhark source to GPU IR.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use super::release::{AFTER_FUSION, BEFORE_FUSION, DERIVATIVES, FUSION};
use super::{CompileError, Futhark, lost_checks, scan_fusion};

/// The options of `futhark cuda` that concern the source.
#[derive(Default, clap::Args)]
pub struct FrontEnd {
    /// Disable Futhark's warnings
    #[arg(short = 'w', overrides_with = "no_warnings")]
    no_warnings: bool,
    /// Treat Futhark's warnings as errors
    #[arg(long = "Werror")]
    warnings_are_errors: bool,
    /// Ignore `#[unsafe]` in the source
    #[arg(long)]
    safe: bool,
    /// Treat this function as an additional entry point
    #[arg(long = "entry-point", value_name = "NAME")]
    entry_points: Vec<String>,
}

impl FrontEnd {
    /// With no warnings.
    pub fn quiet() -> Self {
        Self { no_warnings: true, ..Self::default() }
    }

    /// Adds the options and the source. The path ends up in the program's locations as it is given here.
    pub(super) fn complete<'a>(&self, command: &'a mut Command, source: &Path) -> &'a mut Command {
        let flags = [(self.no_warnings, "-w"), (self.warnings_are_errors, "--Werror"), (self.safe, "--safe")];
        command.args(flags.into_iter().filter_map(|(is_set, flag)| is_set.then_some(flag)));
        // `futhark dev` has this name in the plural, and every command takes a prefix.
        command.args(self.entry_points.iter().map(|name| format!("--entry-point={name}")));
        command.arg("--").arg(source)
    }
}

/// What Futhark made of a program.
pub struct Lowered {
    /// The text of the GPU IR.
    pub ir: Vec<u8>,
    /// Its warnings, or nothing.
    pub warnings: String,
}

/// In source or IR, outside comments.
fn count_pins(text: &[u8]) -> usize {
    let text = String::from_utf8_lossy(text);
    text.lines().flat_map(|line| line.split("--").next()).map(|code| code.matches("#[syncut(").count()).sum()
}

impl Futhark {
    /// The IR just before Futhark's own sync pass, which is what syncut's pass reads.
    pub fn lower(&self, source: &Path, front_end: &FrontEnd) -> Result<Lowered, CompileError> {
        let from_source = |flags: &str| {
            self.run(source.display(), |command| {
                front_end.complete(command.arg("dev").args(flags.split_whitespace()), source)
            })
        };
        let mut guarded = None;
        if self.release().misfuses_scans() {
            let mut unfused = from_source(BEFORE_FUSION)?;
            if scan_fusion::has_custom_derivatives(&String::from_utf8_lossy(&unfused.stdout)) {
                // Futhark cannot read those back, so they are resolved before the first fusion and not after it.
                unfused = from_source(&format!("{BEFORE_FUSION} {DERIVATIVES} -e"))?;
            }
            let ir = self.lower_guarded(source, String::from_utf8_lossy(&unfused.stdout).into())?;
            guarded = ir.map(|ir| Output { stdout: ir.into(), ..unfused });
        }
        let output =
            guarded.map_or_else(|| from_source(&format!("-s {}", self.release().kernel_flags())), Ok)?;
        let mut warnings = String::from_utf8_lossy(&output.stderr).into_owned();
        if count_pins(&output.stdout) < count_pins(&fs::read(source).unwrap_or_default()) {
            warnings += &format!(
                "Warning: Futhark has dropped a `#[syncut(...)]` of {}. It keeps one on a loop or on a call that it does not inline, but not on an index.",
                source.display()
            );
        }
        // Whoever reads the IR reports what is wrong with it.
        let program = syncut_ir::parse(&String::from_utf8_lossy(&output.stdout)).ok();
        let checked =
            program.as_ref().and_then(lost_checks::restored).map(|program| program.to_string().into());
        Ok(Lowered { ir: checked.unwrap_or(output.stdout), warnings: warnings.trim_end().into() })
    }

    /// Goes on from SOACS that are about to be fused, unless no scan in them is at risk.
    fn lower_guarded(&self, source: &Path, mut soacs: String) -> Result<Option<String>, CompileError> {
        let folder = tempfile::tempdir().map_err(CompileError::Temporary)?;
        let (file, mut has_barriers) = (folder.path().join("program.fut_soacs"), false);
        let apply = |flags: &str, text: &str| {
            fs::write(&file, text).map_err(CompileError::Temporary)?;
            let output = self.run(source.display(), |command| {
                command.arg("dev").args(flags.split_whitespace()).arg(&file)
            })?;
            Ok::<String, CompileError>(String::from_utf8_lossy(&output.stdout).into())
        };
        loop {
            let (guarded, fuses_again) =
                (scan_fusion::with_barriers(&soacs), scan_fusion::has_derivatives(&soacs));
            has_barriers |= guarded.is_some();
            if !has_barriers && !fuses_again {
                return Ok(None);
            }
            let fused = scan_fusion::without_barriers(&apply(FUSION, &guarded.unwrap_or(soacs))?);
            if !fuses_again {
                return apply(&format!("{AFTER_FUSION} {}", self.release().kernel_flags()), &fused).map(Some);
            }
            soacs = apply(&format!("{AFTER_FUSION} {DERIVATIVES}"), &fused)?;
        }
    }

    /// The IR after Futhark's own sync pass.
    pub fn lower_with_its_pass(&self, source: &Path) -> Result<Vec<u8>, CompileError> {
        let front_end = FrontEnd::quiet();
        Ok(self
            .run(source.display(), |command| front_end.complete(command.args(["dev", "--gpu"]), source))?
            .stdout)
    }
}
