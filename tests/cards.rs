//! What only a CUDA context has: pinned copies, the choice of a card, faults that kill it, and kernels that were
//! compiled ahead of time. All but those of faults also run on a real card.

#![expect(unsafe_code, reason = "the tests ask the driver, and make a kernel fault")]

use crate::common::{fixtures, load, ran_in_own_process};
use syncut::cudarc::driver::sys;
use syncut::{
    Array, Context, Control, DeviceChoice, Form, KernelBundle, PrimType, Program, RunError, RunOptions,
    Value, ValueType,
};

fn program(folder: &str) -> Program {
    load(&fixtures(folder, "fut_gpu")[0])
}

fn options() -> RunOptions {
    let mut options = RunOptions::default();
    options.device = DeviceChoice::Cuda;
    options
}

fn array(elements: &[i64]) -> Array {
    Value::array(PrimType::I64, &[elements.len()], elements.iter().copied()).unwrap().into()
}

fn run<const N: usize>(context: &Context, entry: &str, args: [Array; N]) -> Result<String, RunError> {
    Ok(context.read(&context.call(entry, args)?[0])?.to_string().replace("i64", ""))
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_every_byte_of_a_copy_arrives_whatever_its_size() {
    let context = Context::new(&program("pipelines"), &options()).unwrap();
    let pattern: Vec<_> = (0..=250).cycle().take(251).collect::<Vec<u8>>().repeat(300_000);
    let around = |power: u32| [(1 << power) - 1, 1 << power, (1 << power) + 1];
    let sizes = [0, 8, 18, 19, 21, 22, 23, 24].into_iter().flat_map(around).chain([(64 << 20) + 77, 3, 5]);
    // All are sent before any is read, so that later uploads reuse the buffers of earlier ones.
    let sent = sizes.enumerate().map(|(start, size)| {
        let bytes = &pattern[start..][..size];
        (bytes, context.upload(ValueType::new(PrimType::I8, 1), &[size], bytes).unwrap())
    });
    for (bytes, array) in sent.collect::<Vec<_>>() {
        assert!(context.read(&array).unwrap().bytes() == bytes, "{} bytes", bytes.len());
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_card_is_chosen_by_number_or_name() {
    let open = |card: &str| {
        let mut options = RunOptions::default();
        options.card = card.parse().unwrap();
        Context::new(&program("pipelines"), &options).map(|context| context.device().to_owned())
    };
    let name = open("#0").unwrap();
    assert_eq!([&name[1..], &format!(" #0 {name}")].map(|card| open(card).unwrap()), [&*name; 2]);
    for (card, cause) in
        [("#99", "no card #99; CUDA sees #0 "), ("#1 abacus", "no card #1 with `abacus` in its name")]
    {
        let error = open(card).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_the_callers_cuda_context_stays_current() {
    let current = || {
        let mut context = std::ptr::null_mut();
        // SAFETY: the driver is loaded, and only writes the handle.
        unsafe { sys::cuCtxGetCurrent(&mut context) }.result().map(|()| context).unwrap()
    };
    let context = Context::new(&program("pipelines"), &options()).unwrap();
    assert_eq!(run(&context, "double", [array(&[1, 2])]).unwrap(), "[2, 4]");

    let last = syncut::cudarc::driver::CudaContext::device_count().unwrap() - 1;
    let own = syncut::cudarc::driver::CudaContext::new(last as usize).unwrap();
    assert_eq!(run(&context, "double", [array(&[3])]).unwrap(), "[6]");
    drop(context);
    assert_eq!(current(), own.cu_ctx());
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_fatal_fault_lasts_until_the_context_is_cleared() {
    if ran_in_own_process() {
        return;
    }
    let [context, bystander] = [(); 2].map(|()| Context::new(&program("pipelines"), &options()).unwrap());
    let on_host = array(&[1, 2]);
    let on_card = context.call("double", [on_host.clone()]).unwrap().remove(0);
    // SAFETY: nothing is mapped there, so the kernel faults and harms nothing.
    let nowhere = unsafe { context.borrow_memory(0xdead_0000, on_host.ty(), &[2]) }.unwrap();
    let fault = run(&context, "double", [nowhere]).unwrap_err().to_string();
    assert!(fault.contains("illegal memory access"), "{fault}");
    for later in
        [run(&context, "double", [array(&[])]).map(drop), context.sync(), context.read(&on_card).map(drop)]
    {
        assert_eq!(later.unwrap_err().to_string(), fault);
    }

    context.clear_caches().unwrap();
    assert_eq!(
        context.read(&on_card).unwrap_err().to_string(),
        "this array was lost when the device was reset"
    );
    assert!(run(&bystander, "double", [array(&[1])]).unwrap_err().to_string().contains("was reset"));
    let fresh = context.call("double", [on_host]).unwrap();
    // Neither of these may free or reset what the new context has.
    drop(on_card);
    bystander.clear_caches().unwrap();
    assert_eq!(run(&bystander, "double", [array(&[1])]).unwrap(), "[2]");
    assert_eq!(context.read(&fresh[0]).unwrap().to_string(), "[2i64, 4i64]");
}

#[test]
#[ignore = "needs the emulator"]
fn on_the_emulator_a_card_that_cannot_be_reset_never_gives_way_to_the_simulated_device() {
    if ran_in_own_process() {
        return;
    }
    let options = RunOptions::default();
    let context = Context::new(&program("pipelines"), &options).unwrap();
    // SAFETY: nothing is mapped there, so the kernel faults and harms nothing.
    let nowhere = unsafe { context.borrow_memory(0xdead_1000, array(&[]).ty(), &[2]) }.unwrap();
    let fault = run(&context, "double", [nowhere]).unwrap_err().to_string();
    for refused in [
        context.clear_caches(),
        context.clear_caches(),
        Context::new(&program("pipelines"), &options).map(drop),
    ] {
        let error = refused.unwrap_err().to_string();
        assert!(error.contains("the process must start again: an illegal memory access"), "{error}");
    }
    assert_eq!(run(&context, "double", [array(&[1])]).unwrap_err().to_string(), fault);
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_only_what_is_called_is_compiled() {
    let (cache, mut options) = (tempfile::tempdir().unwrap(), options());
    options.cache = Some(cache.path().into());
    let context = Context::new(&program("pipelines"), &options).unwrap();
    let units = || cache.path().read_dir().unwrap().count();
    assert_eq!((run(&context, "same", [array(&[1])]).unwrap(), units()), ("[1]".into(), 0));
    for _ in 0..2 {
        assert_eq!((run(&context, "double", [array(&[1])]).unwrap(), units()), ("[2]".into(), 1));
    }
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_the_emulator_a_bundle_leaves_nothing_to_compile() {
    let (major, minor) = {
        Context::new(&program("pipelines"), &options()).unwrap();
        syncut::cudarc::driver::CudaContext::new(0).unwrap().compute_capability().unwrap()
    };
    let (program, cache, mut options) = (program("context"), tempfile::tempdir().unwrap(), options());
    options.control = Control::Device;
    let stored =
        KernelBundle::compile(&program, &options, &[(10 * major + minor) as u32]).unwrap().to_bytes();
    (options.kernels, options.cache) =
        (Some(KernelBundle::from_bytes(&stored).unwrap()), Some(cache.path().into()));
    for (form, limit) in
        [(Form::Persistent, None), (Form::Persistent, Some(std::time::Duration::ZERO)), (Form::Graph, None)]
    {
        (options.form, options.launch_limit) = (Some(form), limit);
        let context = Context::new(&program, &options).unwrap();
        context.set_tracer(Box::new(|_| {}));
        assert_eq!(run(&context, "ends", [array(&[5, 6, 7])]).unwrap(), "5");
        assert_eq!(run(&context, "shifted", [Value::from(1i64).into()]).unwrap(), "[1, 2, 5, 10]");
        assert_eq!(
            run(&context, "halve_until", [Value::from(10i64).into(), array(&[64, 16])]).unwrap(),
            "[8, 2]"
        );
        assert!(context.counts().regions > 0, "{:?}", context.host_loops());
    }
    assert_eq!(cache.path().read_dir().unwrap().count(), 0);

    // What it lacks is compiled as usual.
    let other = Context::new(&self::program("pipelines"), &options).unwrap();
    assert_eq!(run(&other, "double", [array(&[1])]).unwrap(), "[2]");
    assert_eq!(cache.path().read_dir().unwrap().count(), 1);
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_a_bundle_for_several_architectures_with_no_card() {
    let mut options = RunOptions::default();
    options.form = Some(Form::Graph);
    let bundle = KernelBundle::compile(&program("context"), &options, &[75, 90]).unwrap();
    assert_eq!(KernelBundle::from_bytes(&bundle.to_bytes()).unwrap().architectures(), [75, 90]);
    let error = KernelBundle::compile(&program("context"), &options, &[90, 7]).unwrap_err().to_string();
    assert!(error.contains("cannot compile for sm_7; install"), "{error}");
}
