//! Calls. Before Futhark 0.26 a client names a variable for each result, and since then one for them all.
//! Either kind of client can call a program that either kind of compiler made.

use std::collections::HashMap;
use std::time::Instant;

use super::Server;
use crate::entries::Param;
use crate::instance::{Datum, Instance, lock};
use crate::refusal::{Answer, Refusal};

/// An entry point's results, in both views. They have the same parts.
pub(super) struct Results {
    pub several: Vec<Param>,
    pub single: Param,
}

pub(super) fn results_of(instance: &mut Instance) -> Answer<HashMap<String, Results>> {
    let mut all = HashMap::new();
    for (name, entry) in &instance.entries {
        let results = match &entry.results[..] {
            [single] => {
                // An older compiler leaves a tuple whole only if it has a name, and then its clients do too.
                let is_spread =
                    instance.program.dialect() >= syncut::Dialect::V0_27 && single.ty.name.starts_with('(');
                let mut several = Vec::new();
                for field in single.ty.as_tuple().filter(|_| is_spread).unwrap_or_default() {
                    several.push(Param { ty: instance.type_named(&field.ty)?, ..single.clone() });
                }
                let several = if several.is_empty() { vec![single.clone()] } else { several };
                Results { several, single: single.clone() }
            }
            several => {
                let ty =
                    instance.types.tuple(&several.iter().map(|result| result.ty.clone()).collect::<Vec<_>>());
                let is_unique = !several.is_empty() && several.iter().all(|result| result.is_unique);
                Results { several: several.into(), single: Param { name: String::new(), ty, is_unique } }
            }
        };
        all.insert(name.clone(), results);
    }
    Ok(all)
}

impl Server {
    pub(super) fn results(&self, entry: &str) -> Answer<&Results> {
        self.results.get(entry).ok_or_else(|| Refusal::Unknown("entry point", entry.into()))
    }

    pub(super) fn call(&mut self, name: &str, names: &[&str]) -> Answer<()> {
        let (entry, Results { several, single }) = (self.instance.entry(name)?, self.results(name)?);
        let results = match names.len().checked_sub(entry.params.len()) {
            Some(1) => std::slice::from_ref(single),
            Some(count) if count == several.len() => several,
            _ => {
                let wanted = entry.results.len() + entry.params.len();
                return Err(Refusal::Count { of: "outputs and inputs", wanted, given: names.len() });
            }
        };
        let (outputs, inputs) = names.split_at(results.len());
        let arguments = self.variables.all(inputs)?;
        for ((argument, name), param) in arguments.iter().zip(inputs).zip(&entry.params) {
            argument.check_type(&param.ty.name, || format!("the variable `{name}`"))?;
        }
        self.variables.check_unused(outputs)?;

        self.instance.context.prepare(&[name])?;
        let began = Instant::now();
        let values =
            self.instance.call(entry, &arguments).and_then(|values| self.instance.sync().map(|()| values));
        // By this line a client tells a program that fails from a command that is refused.
        lock(&self.logged).push(format!("runtime: {}", began.elapsed().as_micros()));

        let mut parts = values?.into_iter().flat_map(|value| value.parts);
        let value = |Param { ty, .. }: &Param| Datum {
            ty: ty.clone(),
            parts: parts.by_ref().take(ty.parts.len()).collect(),
        };
        let values: Vec<_> = results.iter().map(value).collect();
        self.variables.define(outputs, values)
    }
}
