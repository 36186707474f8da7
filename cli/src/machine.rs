//! Reads the machine profile that `--machine` names.

use std::path::PathBuf;

use syncut::MachineProfile;

use crate::files;

#[derive(Clone)]
pub struct ProfileFile {
    pub path: PathBuf,
    pub profile: MachineProfile,
}

/// The file is read with the command line, but what is wrong with it is bad input and not bad usage.
#[derive(Debug)]
pub struct BadProfile(pub anyhow::Error);

impl std::fmt::Display for BadProfile {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for BadProfile {}

pub fn read(path: PathBuf) -> Result<ProfileFile, BadProfile> {
    if files::is_standard(&path) {
        return Err(BadProfile(anyhow::anyhow!("standard input cannot stand for the machine profile")));
    }
    let text = files::read_lines(&path).map_err(BadProfile)?.join("\n");
    let profile = MachineProfile::parse(&text)
        .map_err(|error| BadProfile(error.in_file(files::shown(&path)).into()))?;
    Ok(ProfileFile { path, profile })
}
