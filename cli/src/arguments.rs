//! Reads an entry point's arguments from files.

use std::io::{self, IsTerminal, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};
use syncut::{Program, Value, ValueType};

use crate::files::{self, shown};
use crate::terminal::say;

/// A scalar or an array that an entry point takes, and its value once an archive has given that by name.
struct Parameter {
    name: String,
    ty: ValueType,
    value: Option<Value>,
}

/// Reads from the files, one after another, or from standard input if there are none. An array that an archive has under
/// a name goes to the parameter of that name. All other values go to the other parameters, in order.
pub fn read(paths: &[impl AsRef<Path>], program: &Program, entry: &str) -> Result<Vec<Value>> {
    let named = syncut_futhark::parameters(program, entry).into_iter();
    let mut parameters: Vec<_> = named.map(|(name, ty)| Parameter { name, ty, value: None }).collect();
    let mut paths: Vec<_> = paths.iter().map(AsRef::as_ref).collect();
    if paths.is_empty() && !parameters.is_empty() {
        if io::stdin().is_terminal() {
            let types: Vec<_> = parameters.iter().map(|parameter| parameter.ty.to_string()).collect();
            say(format_args!("Type the arguments ({}), then the end of input.", types.join(" ")));
        }
        paths.push(Path::new("-"));
    }
    let mut input = Vec::new();
    for path in &paths {
        let mut bytes = files::read(path)?;
        if bytes.starts_with(b"PK\x03\x04") {
            bytes = unpack(&bytes, &mut parameters).with_context(|| shown(path))?;
        }
        input = if input.is_empty() { bytes } else { [input, bytes].join(&b'\n') };
    }
    let others = parameters.iter().filter(|parameter| parameter.value.is_none());
    let (names, types): (Vec<_>, Vec<_>) = others.map(|other| (other.name.as_str(), other.ty)).unzip();
    let sources = paths.into_iter().map(shown).collect::<Vec<_>>().join(" + ");
    if input.is_empty() && (1..parameters.len()).contains(&names.len()) {
        bail!("{sources}: there is no array for `{}`", names.join("`, `"));
    }
    let mut in_order =
        syncut::read_values(&input, &types).map_err(|error| error.in_file(sources))?.into_iter();
    Ok(parameters.into_iter().filter_map(|parameter| parameter.value.or_else(|| in_order.next())).collect())
}

/// Hands the named arrays of one of NumPy's archives to their parameters, and gives the others one after another.
fn unpack(archive: &[u8], parameters: &mut [Parameter]) -> Result<Vec<u8>> {
    const DAMAGED: &str = "cannot read this archive";
    let (mut archive, mut unnamed) =
        (zip::ZipArchive::new(io::Cursor::new(archive)).context(DAMAGED)?, Vec::new());
    for position in 0..archive.len() {
        let (mut member, mut bytes) = (archive.by_index(position).context(DAMAGED)?, Vec::new());
        member.read_to_end(&mut bytes).context(DAMAGED)?;
        let name = member.name().strip_suffix(".npy").unwrap_or(member.name());
        if let Some(parameter) = parameters.iter_mut().find(|parameter| parameter.name == name) {
            let values =
                syncut::read_values(&bytes, &[parameter.ty]).map_err(|error| error.in_file(member.name()));
            if std::mem::replace(&mut parameter.value, values?.pop()).is_some() {
                bail!("there is a second array for `{name}`");
            }
        } else if let Some(number) = name.strip_prefix("arr_").and_then(|number| number.parse::<usize>().ok())
        {
            // NumPy calls an array this if it was given no name.
            unnamed.push((number, bytes));
        } else {
            let names: Vec<_> = parameters.iter().map(|parameter| parameter.name.as_str()).collect();
            bail!(
                "the array {name:?} fits none of the entry point's parameters ({}); save each array under its \
                 parameter's name, or with no name to pass it in order",
                names.join(", ")
            );
        }
    }
    unnamed.sort_by_key(|&(number, _)| number);
    Ok(unnamed.into_iter().flat_map(|(_, bytes)| bytes).collect())
}
