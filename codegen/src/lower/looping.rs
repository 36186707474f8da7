//! Lowers loops.
//!
//! How an array is best carried depends on what the body returns for it, which is only known once the
//! body has been lowered. So the cheapest way is tried first, and the body is lowered again if that
//! proves wrong. What was learnt is kept, so nested loops do not multiply the attempts.

use syncut_ir::{Aliases, BodyId, LoopForm, Operand, VarId};

use super::control::Slot;
use super::view::{View, known_product};
use super::{Level, Lowering, Value};
use crate::plan::{Atom, Instr, Reg, Space};

/// How a loop carries an array.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Carrying {
    /// Its strides vary, so they are carried too.
    strided: bool,
    /// In a kernel, the body returns memory that the next iteration would reuse, so the array is copied
    /// into memory of the loop's own.
    owned: bool,
    private: Option<i64>,
}

/// Where a carried value is between iterations.
enum Carrier {
    Slot(Slot),
    /// The loop's own memory, for an array whose shape stays the same.
    Fixed(View),
    /// The loop's own memory on the heap, for an array whose shape changes.
    Growing(Reg, Slot),
}

impl Lowering<'_> {
    pub(super) fn looping(&mut self, inits: &[Operand], form: LoopForm, body: BodyId) -> Vec<Value> {
        loop {
            let host_depth = self.kernel.as_ref().map(|kernel| kernel.host_depth - 1);
            let before = (
                self.kernel.clone(),
                self.plan.kernels.len(),
                host_depth.map(|depth| self.blocks[depth].len()),
            );
            let (code, results) = self.block(|this| this.attempt(inits, form, body));
            if let Some(results) = results {
                code.into_iter().for_each(|instr| self.emit(instr));
                return results;
            }
            self.kernel = before.0;
            self.plan.kernels =
                std::mem::take(&mut self.plan.kernels).into_iter().take(before.1).map(|(_, k)| k).collect();
            host_depth
                .zip(before.2)
                .into_iter()
                .for_each(|(depth, length)| self.blocks[depth].truncate(length));
        }
    }

    fn carrying(&mut self, param: VarId) -> &mut Carrying {
        self.carrying.entry((self.frames[self.frame].function, param)).or_default()
    }

    /// Emits the loop and gives its results, or gives `None` after learning that it must be done otherwise.
    fn attempt(&mut self, inits: &[Operand], form: LoopForm, body: BodyId) -> Option<Vec<Value>> {
        let function = self.function();
        let (params, index) = function[body].params.split_at(inits.len());
        let (inits, mark) = (self.values(inits), self.next_reg());
        let carriers: Vec<_> =
            params.iter().zip(&inits).map(|(&param, init)| self.carrier(param, params, init)).collect();
        self.hand_over(&carriers, inits);

        let index = index.first().map(|&var| {
            let reg = self.scalar_reg(function.ty(var).element());
            self.bind(var, Value::Scalar(reg.into()));
            reg
        });
        let (code, fits) = self.block(|this| {
            this.receive(params, &carriers);
            let results = this.body(body, []);
            let mut fits = true;
            for (&param, result) in params.iter().zip(&results) {
                fits &= this.learn(param, result, mark);
            }
            fits.then(|| this.hand_over(&carriers, results))
        });
        fits?;
        let condition = |this: &Self, var: VarId| Instr::While {
            condition: this.atom(var.into()),
            body: Vec::new(),
            origin: this.origin.clone(),
        };
        let mut instr = match (form, index) {
            (LoopForm::For(count), Some(index)) => {
                Instr::For { index, count: self.atom(count), body: Vec::new(), origin: self.origin.clone() }
            }
            (LoopForm::While(position), _) => condition(self, params[position]),
            (LoopForm::WhileOuter(var), _) => condition(self, var),
            (LoopForm::For(_), None) => {
                unreachable!("the verifier has checked that a `for` loop has an index")
            }
        };
        *instr.blocks_mut()[0] = code;
        self.emit(instr);

        self.mingle(params, &carriers);
        self.receive(params, &carriers);
        Some(params.iter().map(|&param| self.value(param)).collect())
    }

    /// Over many iterations, an array may end up in the memory of any other that it flows together with.
    fn mingle(&mut self, params: &[VarId], carriers: &[Carrier]) {
        let (id, function) = (self.frames[self.frame].function, self.function());
        let memory = self.memory.entry(id).or_insert_with(|| Aliases::of_memory(function));
        let buffers = params.iter().zip(carriers).filter_map(|(&param, carrier)| match carrier {
            Carrier::Slot(Slot::Array { buffer, .. }) => Some((memory.storage(param), *buffer)),
            _ => None,
        });
        for (storage, buffer) in buffers.clone() {
            let sites = buffers
                .clone()
                .filter(|other| other.0 == storage)
                .filter_map(|other| self.youngest.get(other.1));
            if let Some(&site) = sites.max() {
                self.youngest.insert(buffer, site);
            }
        }
    }

    fn carrier(&mut self, param: VarId, params: &[VarId], init: &Value) -> Carrier {
        let ty = self.function().ty(param);
        let Value::Array(init) = init else { return Carrier::Slot(self.slot(ty, false, None)) };
        let level = self.level;
        let how = self.carrying(param);
        how.strided |= !init.is_contiguous();
        how.private = how.private.or(init.private);
        let how = *how;
        if !how.owned || level == Level::Host {
            return Carrier::Slot(self.slot(ty, how.strided, how.private));
        }
        if ty.shape().iter().any(|size| size.var().is_some_and(|size| params.contains(&size))) {
            if level == Level::Block {
                self.refuse("an array in shared memory whose size changes in a loop");
            }
            let buffer = self.buffer_reg(ty.element());
            self.youngest.insert(buffer, buffer);
            return Carrier::Growing(buffer, self.slot(ty, false, None));
        }
        Carrier::Fixed(self.allocate_like(init, how.private))
    }

    fn allocate_like(&mut self, view: &View, private: Option<i64>) -> View {
        let outer = (0..=view.dims.len())
            .rfind(|&rank| private.is_some() && known_product(&view.dims[..rank]) == private);
        match outer {
            Some(outer) => self.allocate_private(view.element, view.dims.clone(), outer),
            None => self.allocate(view.element, view.dims.clone()),
        }
    }

    /// Notes what a result shows about how its parameter must be carried. True if that is nothing new.
    fn learn(&mut self, param: VarId, result: &Value, mark: Reg) -> bool {
        let Value::Array(view) = result else { return true };
        let is_inside = self.youngest.get(view.buffer).is_some_and(|&site| site >= mark);
        let how = self.carrying(param);
        let before = *how;
        how.owned |= is_inside;
        how.strided |= !view.is_contiguous() && !how.owned;
        how.private = how.private.or(view.private);
        *how == before
    }

    fn receive(&mut self, params: &[VarId], carriers: &[Carrier]) {
        let slot = |carrier: &Carrier| match carrier {
            Carrier::Slot(slot) | Carrier::Growing(_, slot) => slot.clone(),
            Carrier::Fixed(_) => Slot::Empty,
        };
        self.bind_slots(params, &carriers.iter().map(slot).collect::<Vec<_>>());
        for (&param, carrier) in params.iter().zip(carriers) {
            if let Carrier::Fixed(view) = carrier {
                self.bind(param, Value::Array(view.clone()));
            }
        }
    }

    fn hand_over(&mut self, carriers: &[Carrier], mut values: Vec<Value>) {
        let own_memory = |carrier: &Carrier| match carrier {
            Carrier::Fixed(View { buffer, .. }) | Carrier::Growing(buffer, _) => Some(*buffer),
            Carrier::Slot(_) => None,
        };
        let owned: Vec<_> = carriers.iter().filter_map(own_memory).collect();
        // A value that may be a view of memory that is about to be overwritten is set aside first.
        for (carrier, value) in
            carriers.iter().zip(&mut values).filter(|(carrier, _)| own_memory(carrier).is_some())
        {
            let Value::Array(view) = &*value else { continue };
            let is_unchanged = matches!(carrier, Carrier::Fixed(fixed) if fixed == view);
            let is_elsewhere = self
                .youngest
                .get(view.buffer)
                .is_none_or(|&site| site < owned[0] || (site == view.buffer && !owned.contains(&site)));
            if !is_unchanged && !is_elsewhere {
                let staged = self.allocate_like(view, view.private);
                self.write(&staged, value);
                *value = Value::Array(staged);
            }
        }
        let mut moves = Vec::new();
        for (carrier, value) in carriers.iter().zip(&values) {
            match (carrier, value) {
                (Carrier::Fixed(own), _) => self.write(own, value),
                (Carrier::Growing(dst, slot), Value::Array(view)) => {
                    let count = self.volume(&view.dims);
                    self.emit(Instr::Reserve { dst: *dst, count, space: Space::Heap, unspecified: false });
                    let own = self.dense_view(*dst, Atom::ZERO, view.dims.clone(), Atom::ONE);
                    self.write(&own, value);
                    moves.extend(slot.moves(&Value::Array(own)));
                }
                (Carrier::Slot(slot) | Carrier::Growing(_, slot), _) => moves.extend(slot.moves(value)),
            }
        }
        self.set_all(moves);
    }
}
