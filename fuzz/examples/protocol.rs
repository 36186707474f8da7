//! A server answers every line, whatever it says. The input is the commands, a NUL, and the contents of the file `v`.

#![no_main]

use std::sync::LazyLock;

use syncut::{DeviceChoice, Program, RunOptions};
use syncut_futhark::Settings;
use syncut_futhark::server::{Ending, Server};

static PROGRAMS: LazyLock<[Program; 2]> = LazyLock::new(|| {
    [include_str!("../../fixtures/interface/api.fut_gpu"), include_str!("../../fixtures/interface/api.0_27")]
        .map(|text| syncut::parse(text).unwrap())
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let mut parts = data.splitn(2, |&byte| byte == 0);
    let (commands, values) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
    // With no slash, `store` and `restore` cannot leave the temporary folder.
    if commands.contains(&b'/') {
        return;
    }
    let (home, folder) = (std::env::current_dir().unwrap(), tempfile::tempdir().unwrap());
    std::env::set_current_dir(&folder).unwrap();
    for program in &*PROGRAMS {
        std::fs::write("v", values).unwrap();
        let (mut options, mut answers) = (RunOptions::default(), Vec::new());
        options.device = DeviceChoice::Simulated;
        let mut server = Server::new(program.clone(), options, &Settings::default(), Vec::new()).unwrap();
        assert_eq!(server.converse(commands, &mut answers).unwrap(), Ending::NoMoreCommands);
        let markers = answers.split(|&byte| byte == b'\n').filter(|&line| line == b"%%% OK").count();
        assert_eq!(markers, 1 + commands.split_inclusive(|&byte| byte == b'\n').count());
    }
    std::env::set_current_dir(home).unwrap();
});
