//! Kernels that were compiled ahead of time, and their stored form.
//!
//! That is [`HEADER`] and the version on a line, the SHA-256 digest of the rest, and the rest in postcard's format.
//! From version 2 on, the rest is deflated.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::{DeflateDecoder, DeflateEncoder};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use syncut_ir::Error;

const HEADER: &[u8] = b"syncut kernel bundle ";
const VERSION: &str = "2";

/// A program's kernels and regions as machine code, for some architectures. With one in
/// [`crate::RunOptions::kernels`] a program starts quickly, and needs no NVRTC.
///
/// Code is found by the source that it was compiled from. So a bundle for another program, other options or
/// another release of syncut is never wrong, only of no use.
#[derive(Clone, Default)]
pub struct KernelBundle(Arc<Vec<Images>>);

/// The code for one architecture.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Images {
    architecture: u32,
    /// NVRTC's major version. An older driver cannot load the code.
    toolkit: u32,
    by_source: BTreeMap<[u8; 32], Vec<u8>>,
}

impl Images {
    pub fn new(architecture: u32, toolkit: u32) -> Self {
        Self { architecture, toolkit, by_source: BTreeMap::new() }
    }

    pub fn insert(&mut self, source: &str, image: Vec<u8>) {
        self.by_source.insert(Sha256::digest(source).into(), image);
    }

    pub fn get(&self, source: &str) -> Option<&[u8]> {
        self.by_source.get(&<[u8; 32]>::from(Sha256::digest(source))).map(Vec::as_slice)
    }
}

impl std::fmt::Debug for KernelBundle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("KernelBundle").field("architectures", &self.architectures()).finish_non_exhaustive()
    }
}

impl KernelBundle {
    pub(crate) fn new(images: Vec<Images>) -> Self {
        Self(Arc::new(images))
    }

    /// The compute capabilities that it has code for, such as 90.
    pub fn architectures(&self) -> Vec<u32> {
        self.0.iter().map(|images| images.architecture).collect()
    }

    /// The best code for a card. Machine code also runs on later cards with the same major number.
    pub(crate) fn for_card(&self, architecture: u32, driver: u32) -> Option<&Images> {
        let fits = |images: &&Images| {
            (architecture / 10 * 10..=architecture).contains(&images.architecture) && images.toolkit <= driver
        };
        self.0.iter().filter(fits).max_by_key(|images| images.architecture)
    }

    /// Its stored form, which has a version.
    pub fn to_bytes(&self) -> Vec<u8> {
        let body = postcard::to_allocvec(&*self.0).expect("numbers and bytes can always be written");
        let body = all_of(DeflateEncoder::new(&body[..], Compression::best())).expect("it is in memory");
        [HEADER, VERSION.as_bytes(), b"\n", &Sha256::digest(&body), &body].concat()
    }

    /// Reads what [`Self::to_bytes`] gave. It holds machine code, so trust it as you would a program.
    ///
    /// # Errors
    /// Bytes that are no bundle, one that is damaged, or one of a later version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let damaged = || Error::new("this bundle of kernels is damaged or cut off");
        let rest = bytes.strip_prefix(HEADER).ok_or_else(|| Error::new("this is not a bundle of kernels"))?;
        let (version, rest) = rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
        let rest = rest.strip_prefix(b"\n").ok_or_else(damaged)?;
        if version != VERSION.as_bytes() && version != b"1" {
            let version = String::from_utf8_lossy(version);
            return Err(Error::new(format!(
                "this syncut reads bundles up to version {VERSION}, not {version:.20}"
            )));
        }
        let (digest, body) = rest.split_at_checked(Sha256::output_size()).ok_or_else(damaged)?;
        if *digest != Sha256::digest(body)[..] {
            return Err(damaged());
        }
        let body = if version == b"1" { all_of(body) } else { all_of(DeflateDecoder::new(body)) };
        postcard::from_bytes(&body.map_err(|_| damaged())?).map(Self::new).map_err(|_| damaged())
    }
}

fn all_of(mut reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).map(|_| bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bundle() -> KernelBundle {
        let images = [(80, 12), (86, 13), (90, 13)].map(|(architecture, toolkit)| {
            let mut images = Images::new(architecture, toolkit);
            images.insert("source", vec![architecture as u8]);
            images
        });
        KernelBundle::new(images.into())
    }

    #[test]
    fn a_card_gets_the_latest_code_that_it_and_its_driver_can_load() {
        let bundle = KernelBundle::from_bytes(&bundle().to_bytes()).unwrap();
        let image = |card, driver| Some(bundle.for_card(card, driver)?.get("source")?[0]);
        assert_eq!(
            [(89, 13), (89, 12), (80, 13), (90, 13)].map(|(a, b)| image(a, b)),
            [86, 80, 80, 90].map(Some)
        );
        assert_eq!([(75, 13), (100, 13), (90, 12)].map(|(a, b)| image(a, b)), [None; 3]);
        assert_eq!(bundle.for_card(90, 13).unwrap().get("other source"), None);
    }

    #[test]
    fn every_cut_and_every_changed_byte_is_refused() {
        let bytes = bundle().to_bytes();
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1;
            assert!(
                KernelBundle::from_bytes(&bytes[..at]).is_err()
                    && KernelBundle::from_bytes(&changed).is_err()
            );
        }
        let later = KernelBundle::from_bytes(b"syncut kernel bundle 3\n").unwrap_err();
        assert!(later.message().contains("up to version 2, not 3"));
    }

    #[test]
    fn version_1_still_opens() {
        // One architecture, its toolkit, and one image of two bytes.
        let body = [&[1, 90, 13, 1][..], &Sha256::digest("source"), &[2, 7, 8]].concat();
        let stored = [&b"syncut kernel bundle 1\n"[..], &Sha256::digest(&body), &body].concat();
        let bundle = KernelBundle::from_bytes(&stored).unwrap();
        assert_eq!(bundle.for_card(90, 13).unwrap().get("source"), Some(&[7, 8][..]));
    }
}
