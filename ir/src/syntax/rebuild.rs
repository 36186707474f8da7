//! Copies a function into fresh arenas, leaving behind whatever a pass has unhooked.

use crate::{Body, BodyId, Function, Op, SideTable, Uses, VarId, descend};

impl Function {
    /// A function with only the variables, statements and bodies that this one's body reaches,
    /// numbered in the order of the text. Names and origins are kept.
    #[must_use]
    pub fn compacted(&self) -> Self {
        let mut new = Self::empty(&self.name);
        new.entry.clone_from(&self.entry);
        new.attributes.clone_from(&self.attributes);
        new.source.position = self.source.position;
        let mut copier = Copier { old: self, new: &mut new, vars: SideTable::default() };

        let (mut imports, mut results) = (self.imports.clone(), self.results.clone());
        for import in &mut imports {
            import.var = copier.var(import.var);
        }
        for result in &mut results {
            result.var = copier.var(result.var);
        }
        let body = copier.body(self.body);

        (new.imports, new.results) = (imports, results);
        new.bodies[new.body] = body;
        new
    }

    /// Adds a copy of a body with variables of its own, which some statement must then hold.
    pub fn copy_of(&mut self, body: BodyId) -> BodyId {
        let old = self.clone();
        let mut vars: SideTable<_, _> = old.variables().map(|var| (var, var)).collect();
        let inner = old
            .statements_in(body)
            .flat_map(|stm| old.pattern(stm).iter().copied().chain(old.inner_binders(stm)));
        for var in inner.chain(old[body].params.iter().copied()) {
            vars.remove(var);
        }
        let copy = Copier { old: &old, new: self, vars }.body(body);
        self.add_body(copy)
    }
}

struct Copier<'a> {
    old: &'a Function,
    new: &'a mut Function,
    vars: SideTable<VarId, VarId>,
}

impl Copier<'_> {
    fn var(&mut self, old: VarId) -> VarId {
        if let Some(&new) = self.vars.get(old) {
            return new;
        }
        let mut var = self.old[old].clone();
        var.ty.for_each_use_mut(&mut |size| *size = self.var(*size));
        let new = self.new.vars.alloc(var);
        self.new.source.names.insert(new, self.old.name_parts(old).clone());
        self.vars.insert(old, new);
        new
    }

    fn body(&mut self, old: BodyId) -> Body {
        let mut body = self.old[old].clone();
        for param in &mut body.params {
            *param = self.var(*param);
        }
        for id in &mut body.stms {
            let mut stm = self.old[*id].clone();
            for var in &mut stm.pattern {
                *var = self.var(*var);
            }
            stm.for_each_use_mut(&mut |var| *var = self.var(*var));
            if let Op::Seg(seg) = &mut stm.op {
                for (index, _) in &mut seg.space {
                    *index = self.var(*index);
                }
                seg.flat_index = self.var(seg.flat_index);
            }
            for nested in stm.op.bodies_mut() {
                let copy = descend(|| self.body(*nested));
                *nested = self.new.add_body(copy);
            }
            *id = self.new.add_stm(stm, self.old.origin(*id).clone());
        }
        body.results.for_each_use_mut(&mut |var| *var = self.var(*var));
        body
    }
}
