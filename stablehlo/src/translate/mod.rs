//! Walks a module's operations, and builds a statement or a few for each.

mod contraction;
mod control;
mod elementwise;
mod emit;
mod indexing;
mod linear_algebra;
mod reduction;
mod shapes;
mod site;
mod sorting;
mod special;

use rustc_hash::FxHashMap;
use syncut_ir::{Dialect, Error, Operand, Origin, PrimType, Program, ProgramBuilder, Scalar, Type, descend};

use crate::text::{Fault, Module, Operation, Region, TensorType, ValueName};
use crate::{Convention, Effort};
use emit::{Builder, Emit, Outcome, Tensor, operands};
use site::Site;

/// Limits on what inlining may make of a module.
const MOST_OPERATIONS: usize = 100_000;
const DEEPEST_REGION: usize = 100;

struct Translator<'a> {
    module: &'a Module<'a>,
    /// That of the text.
    name: &'a str,
    /// Those of the function at hand.
    values: FxHashMap<ValueName<'a>, Tensor>,
    /// The arrays whose elements are all one constant.
    splats: FxHashMap<Operand, Scalar>,
    /// Inside an operator, such as a reduction's, every value is one element.
    is_in_kernel: bool,
    depth: usize,
    operations: usize,
    effort: Effort,
    /// How often the code at hand is expected to run.
    times: f64,
}

pub(crate) fn module(
    module: &Module<'_>,
    name: &str,
    convention: Convention,
) -> Outcome<Result<(Program, Effort), Error>> {
    let missing = || Fault { message: "there is no function `@main`".into(), offset: 0 };
    let (main, (values, effort)) = (module.functions.get("main").ok_or_else(missing)?, Default::default());
    let mut translator = Translator {
        module,
        name,
        values,
        splats: FxHashMap::default(),
        is_in_kernel: false,
        depth: 0,
        operations: 0,
        effort,
        times: 1.0,
    };
    // The first that keeps places in the source.
    let (mut builder, mut outcome) = (ProgramBuilder::in_dialect(Dialect::V0_25_32), Ok(()));
    builder.entry("main", |f| emit::caught(&mut outcome, translator.entry(f, main, convention)));
    outcome.map(|()| builder.finish().map(|program| (program, translator.effort)))
}

fn tensor_type(operation: &Operation<'_>, text: &str) -> Outcome<TensorType> {
    TensorType::parse(text).ok_or_else(|| {
        operation.fault(format!("has the type `{}`, which is not supported", text.escape_debug()))
    })
}

impl<'a> Translator<'a> {
    fn entry(
        &mut self,
        f: &mut Builder<'_>,
        main: &'a Operation<'a>,
        convention: Convention,
    ) -> Outcome<Vec<Operand>> {
        let body = main.regions.first().ok_or_else(|| main.fault("has no body"))?;
        let has_buffers = convention == Convention::Buffers;
        let stored =
            |ty: &TensorType| operands(if has_buffers && ty.shape.is_empty() { &[1] } else { &ty.shape });
        let signed = |f: &mut Builder<'_>, value, ty: &TensorType| {
            if ty.element.unsigned { f.unsigned(value) } else { value }
        };
        let mut args = Vec::new();
        for (number, (_, ty)) in body.params.iter().enumerate() {
            let ty = tensor_type(main, ty)?;
            let param = f.param(&format!("arg{number}"), Type::array(ty.element.element, stored(&ty)));
            signed(f, param, &ty);
            let value =
                if has_buffers && ty.shape.is_empty() { f.read(param, &operands(&[0])) } else { param };
            args.push(Tensor { value, ty });
        }
        let mut values = Vec::new();
        for (number, result) in self.region(f, main, body, args)?.into_iter().enumerate() {
            let (shape, mut value) = (stored(&result.ty), result.value);
            if has_buffers {
                let buffer = f
                    .consumed_param(&format!("result{number}"), Type::array(result.element(), shape.clone()));
                value = f.scatter(&[buffer], &shape, |f, at| (at.into(), vec![f.element(&result, at)]))[0];
            }
            values.push(signed(f, value, &result.ty));
        }
        Ok(values)
    }

    /// Emits the operations of one of an operation's regions, and gives what that returns.
    fn region(
        &mut self,
        f: &mut Builder<'_>,
        owner: &Operation<'_>,
        region: &'a Region<'a>,
        args: Vec<Tensor>,
    ) -> Outcome<Vec<Tensor>> {
        let Some((last, others)) =
            region.operations.split_last().filter(|(last, _)| last.name.ends_with(".return"))
        else {
            return Err(owner.fault("has a region that does not end with a return"));
        };
        let declared =
            region.params.iter().map(|(_, ty)| self.seen(owner, ty)).collect::<Outcome<Vec<_>>>()?;
        if !declared.iter().eq(args.iter().map(|arg| &arg.ty)) {
            return Err(owner.fault("has a region whose parameters do not fit its operands"));
        }
        self.depth += 1;
        if self.depth > DEEPEST_REGION {
            return Err(owner.fault(format!(
                "is inside more than {DEEPEST_REGION} calls and regions; recursion is not supported"
            )));
        }
        self.values.extend(region.params.iter().map(|&(name, _)| (name, 0)).zip(args));
        others.iter().try_for_each(|operation| descend(|| self.operation(f, operation)))?;
        self.depth -= 1;
        f.at(self.origin(owner));
        self.operands(last)
    }

    /// A declared type, as the code at hand sees it.
    fn seen(&self, operation: &Operation<'_>, text: &str) -> Outcome<TensorType> {
        tensor_type(operation, text)
            .map(|ty| if self.is_in_kernel { TensorType { shape: Vec::new(), ..ty } } else { ty })
    }

    fn operands(&self, operation: &Operation<'a>) -> Outcome<Vec<Tensor>> {
        let value = |name: &ValueName<'a>| {
            self.values
                .get(name)
                .cloned()
                .ok_or_else(|| operation.fault(format!("uses `%{}`, which is not defined", name.0)))
        };
        operation.operands.iter().map(value).collect()
    }

    fn origin(&self, operation: &Operation<'_>) -> Origin {
        let in_text = || format!("{}:{}:1-2", self.name, operation.line);
        Origin::new(None, Some(self.module.source_of(operation).unwrap_or_else(in_text).into()))
    }

    fn operation(&mut self, f: &mut Builder<'_>, operation: &'a Operation<'a>) -> Outcome<()> {
        self.operations += 1;
        if self.operations > MOST_OPERATIONS {
            return Err(operation.fault(format!(
                "comes after {MOST_OPERATIONS} others, with calls inlined, which is the limit"
            )));
        }
        let types =
            operation.result_types.iter().map(|ty| self.seen(operation, ty)).collect::<Outcome<_>>()?;
        let site = Site { operation, operands: self.operands(operation)?, types };
        site.require(
            !self.is_in_kernel || site.operands.iter().all(|operand| operand.rank() == 0),
            "uses an array in an operator",
        )?;
        f.at(self.origin(operation));
        let results = self.dispatch(f, &site)?;
        if !results.iter().map(|result| &result.ty).eq(&site.types) {
            let types = Vec::from_iter(results.iter().map(|result| result.ty.to_string()));
            return Err(operation.fault(format!("gives ({}), and not what it declares", types.join(", "))));
        }
        self.values.extend(operation.results.iter().copied().zip(results));
        Ok(())
    }

    fn dispatch(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        let (dialect, name) = site.operation.name.split_once('.').unwrap_or_default();
        site.require(["stablehlo", "chlo", "func", "sdy"].contains(&dialect), "is not supported")?;
        let one = |result: Outcome<Tensor>| result.map(|result| vec![result]);
        match name {
            "call" => self.call(f, site, "callee"),
            "composite" => self.call(f, site, "decomposition"),
            "while" => self.looping(f, site),
            "case" | "if" => self.branch(f, site),
            "optimization_barrier" | "sharding_constraint" => Ok(site.operands.clone()),
            "custom_call" => self.custom_call(f, site),
            "constant" => shapes::constant(f, site).map(|(tensor, splat)| self.with_splat(tensor, splat)),
            "divide" => one(self.divide(f, site)),
            "iota" => one(shapes::iota(f, site)),
            "broadcast_in_dim" => shapes::broadcast(f, site)
                .map(|tensor| self.with_splat(tensor, self.splat(&site.operands[0]))),
            "reshape" => one(shapes::reshape(f, site)),
            "transpose" => one(shapes::transpose(f, site)),
            "reverse" => one(shapes::reverse(f, site)),
            "slice" => one(shapes::slice(f, site)),
            "pad" => one(shapes::pad(f, site)),
            "concatenate" => one(shapes::concatenate(f, site)),
            "bitcast_convert" => one(shapes::bitcast(f, site)),
            "dynamic_slice" => one(indexing::dynamic_slice(f, site)),
            "dynamic_update_slice" => one(self.dynamic_update_slice(f, site)),
            "gather" => one(indexing::gather(f, site)),
            "scatter" => self.scatter(f, site),
            "reduce" => self.reduce(f, site),
            "reduce_window" => self.reduce_window(f, site),
            "scan" => self.scan(f, site),
            "dot_general" => one(self.dot(f, site)),
            "convolution" => one(self.convolution(f, site)),
            "sort" => self.sort(f, site),
            "top_k" => self.top_k(f, site),
            "cholesky" => self.cholesky(f, site, site.flag("lower")).map(|(factor, _)| vec![factor]),
            "triangular_solve" => {
                one(self.triangular_solve(f, site, linear_algebra::Solve::of_operation(site)?))
            }
            _ => one(elementwise::apply(f, site, name)),
        }
    }

    fn splat(&self, tensor: &Tensor) -> Option<Scalar> {
        tensor.value.constant().or(self.splats.get(&tensor.value).copied())
    }

    fn with_splat(&mut self, tensor: Tensor, splat: Option<Scalar>) -> Vec<Tensor> {
        self.splats.extend(splat.map(|splat| (tensor.value, splat)));
        vec![tensor]
    }

    /// XLA multiplies by the reciprocal of a constant, so this does too. A division would also hold up a thread's next loads.
    fn divide(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Tensor> {
        let [dividend, divisor] = site.take()?;
        let reciprocal = |known: Scalar| Scalar::from_float(known.ty(), known.as_f64().recip());
        let is_safe = |known: &Scalar| {
            matches!(known.ty(), PrimType::F32 | PrimType::F64) && (known.as_f64() as f32).is_normal()
        };
        let Some(factor) = self.splat(divisor).filter(is_safe).map(reciprocal).filter(is_safe) else {
            return elementwise::apply(f, site, "divide");
        };
        let operands = vec![dividend.clone(), f.filled(&divisor.ty, factor.into())];
        elementwise::apply(
            f,
            &Site { operation: site.operation, operands, types: site.types.clone() },
            "multiply",
        )
    }

    /// JAX lowers linear algebra and some special functions to the libraries of its platform.
    fn custom_call(&mut self, f: &mut Builder<'_>, site: &Site<'a>) -> Outcome<Vec<Tensor>> {
        match site.attribute("call_target_name")?.name() {
            "Sharding" | "LayoutConstraint" => Ok(site.operands.clone()),
            "AllocateBuffer" => {
                Ok(site.types.iter().map(|ty| f.filled(ty, f.integer(ty.element.element, 0))).collect())
            }
            "cusolver_potrf_ffi" | "lapack_spotrf_ffi" | "lapack_dpotrf_ffi" => {
                let is_lower = site.setting("lower") == Some(1) || site.setting("uplo") == Some(b'L'.into());
                self.cholesky(f, site, is_lower).map(<[_; 2]>::from).map(Vec::from)
            }
            "lapack_strsm_ffi" | "lapack_dtrsm_ffi" => self
                .triangular_solve(f, site, linear_algebra::Solve::of_lapack(site))
                .map(|solved| vec![solved]),
            "cusolver_getrf_ffi" | "lapack_sgetrf_ffi" | "lapack_dgetrf_ffi" => self.lu(f, site),
            "cpu_lgamma_ffi" | "cu_lgamma_ffi" => elementwise::apply(f, site, "lgamma").map(|own| vec![own]),
            "cpu_digamma_ffi" | "cu_digamma_ffi" => {
                elementwise::apply(f, site, "digamma").map(|own| vec![own])
            }
            "cu_lu_pivots_to_permutation" => linear_algebra::permutation(f, site).map(|order| vec![order]),
            target => Err(site.operation.fault(format!("to `{}` is not supported", target.escape_debug()))),
        }
    }

    /// Notes an operation that XLA cannot fuse into its neighbours.
    fn note_kernel(&mut self, phases: i64, products: f64, touched: &[&TensorType]) {
        self.effort.kernel(self.times, phases as f64, products, touched.iter().map(|ty| ty.bytes()).sum());
    }

    /// Applies a region of the operation to single elements of these types, inside a kernel.
    fn operator(&mut self, f: &mut Builder<'_>, site: &Site<'a>, args: Vec<Tensor>) -> Outcome<Vec<Tensor>> {
        let was_in_kernel = std::mem::replace(&mut self.is_in_kernel, true);
        let results = self.region(f, site.operation, site.region(0)?, args)?;
        self.is_in_kernel = was_in_kernel;
        site.require(results.iter().all(|result| result.rank() == 0), "has an operator that gives an array")?;
        Ok(results)
    }
}
