//! Chains three entry points and a hand-written kernel on one stream, with one sync in all:
//! `cargo run --example chain --features cuda`. It needs a GPU.

#![expect(unsafe_code, reason = "cudarc cannot check a kernel's parameters")]

use std::error::Error;

use syncut::cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use syncut::cudarc::nvrtc::Ptx;
use syncut::{Counts, Operator, Pipeline, PrimType, Program, ProgramBuilder, RunOptions, Type, Value};

const LENGTH: usize = 1024;

const SQUARE: &str = r#"
struct View { long long* elements; };
extern "C" __global__ void square(const View view) {
  long long& x = view.elements[blockIdx.x * blockDim.x + threadIdx.x];
  x *= x;
}
"#;

/// `count` adds each element's position to it, `reverse` mirrors an array, and `sum` adds it up.
fn program() -> Result<Program, syncut::Error> {
    let length = (LENGTH as i64).into();
    let (mut builder, array) = (ProgramBuilder::new(), Type::array(PrimType::I64, [length]));
    builder.entry("count", |f| {
        let xs = f.param("xs", array.clone());
        f.map(length, |f, i| {
            let x = f.read(xs, &[i]);
            vec![f.scalar(Operator::Add, &[x, i])]
        })
    });
    builder.entry("reverse", |f| {
        let xs = f.param("xs", array.clone());
        f.map(length, |f, i| {
            let other = f.scalar(Operator::Sub, &[(LENGTH as i64 - 1).into(), i]);
            vec![f.read(xs, &[other])]
        })
    });
    builder.entry("sum", |f| {
        let xs = f.param("xs", array.clone());
        vec![f.reduce(length, Operator::Add, 0i64.into(), |f, i| f.read(xs, &[i]))]
    });
    builder.finish()
}

fn chain() -> Result<(Value, Counts), Box<dyn Error>> {
    // Without a driver, cudarc panics. This says what is missing.
    let mut options = RunOptions::default();
    options.device = syncut::DeviceChoice::Cuda;
    Pipeline::load(&ProgramBuilder::new().finish()?, &options)?;

    let context = CudaContext::new(0)?;
    let (stream, (major, minor)) = (context.new_stream()?, context.compute_capability()?);
    let image = syncut::compile_cuda(SQUARE, u32::try_from(10 * major + minor)?)?;
    let square = context.load_module(Ptx::from_binary(image))?.load_function("square")?;
    let mut pipeline = Pipeline::load_on(&program()?, &options, stream.clone())?;

    let zeros = pipeline.adopt(stream.alloc_zeros::<i64>(LENGTH)?, &[LENGTH])?;
    let mut counted = pipeline.call("count", [zeros])?.remove(0);
    let view = pipeline.view_mut(&mut counted)?;
    let threads = LaunchConfig::for_num_elems(u32::try_from(view.shape[0])?);
    // SAFETY: the kernel takes one address, and has a thread for each element there.
    unsafe { stream.launch_builder(&square).arg(&view.pointer).launch(threads) }?;
    let reversed = pipeline.call("reverse", [counted])?;
    let sum = pipeline.call("sum", reversed)?;
    Ok((pipeline.read(&sum[0])?.clone(), pipeline.counts()))
}

fn main() -> Result<(), Box<dyn Error>> {
    let (sum, counts) = chain()?;
    println!("The sum of the squares below {LENGTH} is {sum}. Syncs: {}.", counts.syncs);
    Ok(())
}

#[test]
#[ignore = "needs a GPU or the emulator"]
fn on_a_card_or_the_emulator_the_last_read_is_the_only_sync() {
    let (sum, counts) = chain().unwrap();
    assert_eq!((&*sum.to_string(), counts.syncs, counts.launches), ("[357389824i64]", 1, 3));
}
