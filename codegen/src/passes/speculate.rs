//! Lets the host launch the start of a loop's next iteration before the condition has arrived.
//!
//! A small kernel works the condition out on the device too, and those launches do nothing if it is false. So the device goes
//! from one iteration to the next without waiting for the host, and does no more than the plain loop would.

use rustc_hash::{FxHashMap, FxHashSet};
use syncut_ir::{PrimType, descend};

use super::dead_code;
use super::regions::libraries::differs_on_card;
use crate::plan::liveness::live_before;
use crate::plan::{
    Atom, Block, DeviceOp, Foresight, HostOp, Instr, Kernel, Plan, Read, Reg, RegType, Schedule, ops,
    substitute, walk,
};

pub(super) fn run(plan: &mut Plan) {
    plan.edit_host_code(search);
}

fn search(plan: &mut Plan, code: &mut Block<HostOp>) {
    for instr in code {
        instr.blocks_mut().into_iter().for_each(|nested| descend(|| search(plan, nested)));
        if let Instr::While { condition: Atom::Reg(condition), body, .. } = instr
            && let Some((place, foresight)) = foresight(plan, *condition, body)
        {
            body.insert(place, Instr::Op(HostOp::Foresee(foresight.into())));
        }
    }
}

/// The registers that an instruction sets or releases.
fn changed(instr: &Instr<HostOp>) -> impl Iterator<Item = Reg> {
    instr.tree().flat_map(|inner| {
        if let Instr::Op(HostOp::Release(reg)) = *inner { [reg].as_slice().into() } else { inner.writes() }
    })
}

/// With its place in the body, which is after the last read.
fn foresight(plan: &mut Plan, condition: Reg, body: &[Instr<HostOp>]) -> Option<(usize, Foresight)> {
    let wait = body.iter().rposition(|instr| matches!(instr, Instr::Op(HostOp::Await(_))))?;
    let waits = |instr: &Instr<HostOp>| {
        instr.tree().filter_map(Instr::op).any(|op| op.site().is_some() || matches!(op, HostOp::Call(_)))
    };
    let fetch = body[..wait].iter().rposition(waits)?;
    let Instr::Op(HostOp::Fetch { reads, .. }) = &body[fetch] else { return None };
    let earlier = body[..fetch]
        .iter()
        .rfind(|instr| matches!(instr, Instr::Op(HostOp::Fetch { .. } | HostOp::Await(_))));
    let is_quiet = |instr: &Instr<HostOp>| {
        matches!(
            instr,
            Instr::Compute { .. } | Instr::Set { .. } | Instr::If { .. } | Instr::Op(HostOp::Release(_))
        )
    };
    if matches!(earlier, Some(Instr::Op(HostOp::Fetch { .. }))) || !walk(&body[wait + 1..]).all(is_quiet) {
        return None;
    }
    let late =
        FxHashSet::from_iter(body[wait..].iter().flat_map(changed).chain(reads.iter().map(|read| read.dst)));
    let can_go_ahead = |instr: &&Instr<HostOp>| {
        let mut touched = instr.tree().flat_map(Instr::reads).chain(changed(instr));
        !waits(instr)
            && instr.tree().all(|inner| inner.loop_id().is_none())
            && !touched.any(|reg| late.contains(&reg))
    };
    let ready = body.iter().take_while(can_go_ahead).count();
    let launches = |instr: &Instr<HostOp>| {
        ops(std::slice::from_ref(instr)).any(|op| matches!(op, HostOp::Launch { .. }))
    };
    let prefix = body[..ready].iter().rposition(launches)? + 1;

    let flag = plan.registers.alloc(RegType::Buffer(PrimType::Bool));
    let kernel = test(plan, (condition, flag), reads, &body[fetch + 1..])?;
    let test = [
        HostOp::Alloc { dst: flag, shape: vec![Atom::ONE], unspecified: false, over: Vec::new() },
        HostOp::Launch { kernel: plan.kernels.alloc(kernel), args: Vec::new() },
    ];
    let mut written = Vec::from_iter(body[..prefix].iter().flat_map(changed));
    written.sort_unstable();
    written.dedup();
    Some((fetch + 1, Foresight { flag, test: test.map(Instr::Op).into(), prefix, wait: wait + 1, written }))
}

/// The kernel that stores the condition into a flag, from the values that are read and the host's code after that.
fn test(
    plan: &mut Plan,
    (condition, flag): (Reg, Reg),
    reads: &[Read],
    rest: &[Instr<HostOp>],
) -> Option<Kernel> {
    let load = |read: &Read| {
        Instr::Op(DeviceOp::Load { dst: read.dst, buffer: read.buffer, position: read.position })
    };
    let mut body = Block::from_iter(reads.iter().map(load));
    for instr in rest.iter().filter(|instr| changed(instr).any(|reg| !plan.is_buffer(reg))) {
        let is_plain = |inner: &Instr<HostOp>| match *inner {
            Instr::Set { dst, .. } => !plan.is_buffer(dst),
            _ => matches!(inner, Instr::Compute { .. } | Instr::If { .. }),
        };
        body.push(instr.as_scalar().filter(|_| instr.tree().all(is_plain))?);
    }
    body.push(Instr::Op(DeviceOp::Store { buffer: flag, position: Atom::ZERO, value: condition.into() }));

    // A kernel has registers of its own.
    let given = live_before(&body, &[]);
    let names = FxHashMap::from_iter(walk(&body).flat_map(Instr::writes).map(|reg| (reg, plan.like(reg))));
    substitute(&mut body, &|reg| names.get(&reg).map(|&own| own.into()));
    rename_results(&mut body, &names);
    let start = given.iter().filter_map(|reg| Some(Instr::Set { dst: *names.get(reg)?, src: (*reg).into() }));
    let mut schedule = Schedule::Threads {
        index: plan.like(Atom::ZERO),
        count: Atom::ONE,
        body: start.chain(body).collect(),
    };
    dead_code::in_kernel(&mut schedule);
    let needs_data = schedule.ops().any(|op| matches!(op, DeviceOp::Load { .. }));
    let rounds_alike =
        schedule.instrs().all(|instr| !matches!(*instr, Instr::Compute { op, .. } if differs_on_card(op)));
    (needs_data && rounds_alike).then(|| Kernel::new("condition", reads[0].origin.clone(), schedule))
}

fn rename_results(code: &mut Block<DeviceOp>, names: &FxHashMap<Reg, Reg>) {
    for instr in code {
        if let Instr::Compute { dst, .. } | Instr::Set { dst, .. } | Instr::Op(DeviceOp::Load { dst, .. }) =
            instr
        {
            *dst = names[dst];
        }
        instr.blocks_mut().into_iter().for_each(|nested| descend(|| rename_results(nested, names)));
    }
}
