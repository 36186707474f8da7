//! The values that a client has named.

use std::collections::{HashMap, HashSet};

use crate::instance::Datum;
use crate::refusal::{Answer, Refusal};

#[derive(Default)]
pub struct Variables(HashMap<String, Datum>);

fn unknown(name: &str) -> Refusal {
    Refusal::UnknownVariable(name.into())
}

impl Variables {
    pub fn get(&self, name: &str) -> Answer<&Datum> {
        self.0.get(name).ok_or_else(|| unknown(name))
    }

    pub fn get_mut(&mut self, name: &str) -> Answer<&mut Datum> {
        self.0.get_mut(name).ok_or_else(|| unknown(name))
    }

    pub fn all(&self, names: &[&str]) -> Answer<Vec<&Datum>> {
        names.iter().map(|name| self.get(name)).collect()
    }

    /// Checks that each name is free, and is given only once.
    pub fn check_unused(&self, names: &[&str]) -> Answer<()> {
        let mut seen = HashSet::new();
        let taken = names.iter().find(|&&name| self.0.contains_key(name) || !seen.insert(name));
        taken.map_or(Ok(()), |&name| Err(Refusal::Taken(name.into())))
    }

    /// Names some values: all of them, or none.
    pub fn define(&mut self, names: &[&str], values: impl IntoIterator<Item = Datum>) -> Answer<()> {
        self.check_unused(names)?;
        self.0.extend(names.iter().map(|&name| name.into()).zip(values));
        Ok(())
    }

    pub fn free(&mut self, names: &[&str]) -> Answer<()> {
        self.all(names)?;
        for &name in names {
            self.0.remove(name);
        }
        Ok(())
    }

    pub fn rename(&mut self, old: &str, new: &str) -> Answer<()> {
        self.check_unused(&[new])?;
        let value = self.0.remove(old).ok_or_else(|| unknown(old))?;
        self.define(&[new], [value])
    }
}
