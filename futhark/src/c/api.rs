//! The functions of the C API that depend on the program: those of its types, and its entry points. Each hands its
//! arguments to one function of `runtime.h`.

use syncut::{Dialect, Program, ValueType};

use super::manifest::{self, Manifest, OpaqueArray, Operations, Results, Structure, TypeEntry};
use super::{literal, names};
use crate::compiler::Release;
use crate::entries::{self, Entry, Param};
use crate::tuning::sizes;
use crate::types::{Kind, Member, Type, Types, Variant};

/// The release that brought entry points' attributes, and `new` and `set` for arrays of opaque values.
const ATTRIBUTES_AND_UPDATES: Release = Release(0, 25, 36);

/// Some parameters of a C function, and the array in which the runtime gets them.
struct List {
    declared: Vec<String>,
    passed: String,
}

impl List {
    /// `element` is the C type of the array's elements. Each item is a declaration and what is passed for it.
    fn new(element: &str, items: impl Iterator<Item = (String, String)>) -> Self {
        let (declared, passed): (Vec<_>, Vec<_>) = items.unzip();
        let passed =
            if passed.is_empty() { "NULL".into() } else { format!("({element}[]){{{}}}", passed.join(", ")) };
        Self { declared, passed }
    }

    /// Sizes or indices.
    fn integers(prefix: &str, count: usize) -> Self {
        Self::new(
            "int64_t",
            (0..count).map(|number| (format!("int64_t {prefix}{number}"), format!("{prefix}{number}"))),
        )
    }

    /// The declarations, each after a comma.
    fn params(&self) -> String {
        self.declared.iter().map(|declaration| format!(", {declaration}")).collect()
    }
}

pub struct Api {
    release: Release,
    structs: String,
    /// The head and the body of each.
    functions: Vec<(String, String)>,
    manifest: Manifest,
}

impl Api {
    pub fn of(program: &Program, release: Release) -> Self {
        let (entry_points, types) = Default::default();
        let manifest = Manifest { backend: "cuda", entry_points, types, version: release.to_string() };
        let mut api = Self { release, structs: String::new(), functions: Vec::new(), manifest };
        let types = Types::of(program);
        for ty in types.iter().filter(|ty| ty.as_scalar().is_none()) {
            api.structs += &format!("struct futhark_{};\n", api.stem(ty));
            let described = match ty.kind {
                Kind::Primitive(array) => api.primitive_array(ty, array),
                _ => api.opaque(&types, ty),
            };
            api.manifest.types.insert(ty.name.clone(), described);
        }
        for (name, entry) in entries::of(program, &types) {
            let described = api.entry_point(program, &entry);
            api.manifest.entry_points.insert(name, described);
        }
        api
    }

    pub fn declarations(&self) -> String {
        let heads: String = self.functions.iter().map(|(head, _)| format!("{head};\n")).collect();
        format!("// Types\n{}\n// Values and entry points\n{heads}", self.structs)
    }

    pub fn definitions(&self) -> String {
        self.functions
            .iter()
            .map(|(head, body)| format!("{head} {{\n  {body}\n}}\n"))
            .collect::<Vec<_>>()
            .join("\n")
    }

    pub fn manifest(&self) -> String {
        serde_json::to_string(&self.manifest).expect("a manifest has only strings for keys")
    }

    fn stem(&self, ty: &Type) -> String {
        names::stem(ty, self.release)
    }

    /// The C type of a value, ready to have a name appended.
    fn c_type(&self, ty: &Type) -> String {
        ty.as_scalar()
            .map_or_else(|| format!("struct futhark_{} *", self.stem(ty)), |ty| names::scalar(ty) + " ")
    }

    fn inputs<'t>(&self, prefix: &str, types: impl Iterator<Item = &'t Type>) -> List {
        let input = |(number, ty): (usize, &Type)| {
            let address = if ty.as_scalar().is_some() { "&" } else { "" };
            (format!("const {}{prefix}{number}", self.c_type(ty)), format!("{address}{prefix}{number}"))
        };
        List::new("const void *", types.enumerate().map(input))
    }

    fn outputs<'t>(&self, types: impl Iterator<Item = &'t Type>) -> List {
        let output = |(number, ty)| (format!("{}*out{number}", self.c_type(ty)), format!("out{number}"));
        List::new("void *", types.enumerate().map(output))
    }

    /// Adds a function whose parameters follow the context, and gives its name.
    fn define(&mut self, result: &str, name: &str, params: &str, body: String) -> String {
        self.functions.push((format!("{result}futhark_{name}(struct futhark_context *ctx{params})"), body));
        format!("futhark_{name}")
    }

    /// A function that returns the runtime's error code.
    fn checked(&mut self, name: &str, params: &str, call: &str) -> String {
        self.define("int ", name, params, format!("return SYNCUT(ctx, {call});"))
    }

    /// A function that returns what the runtime writes to `&out`, or else zero.
    fn valued(&mut self, result: &str, name: &str, params: &str, out: &str, call: &str) -> String {
        self.define(
            result,
            name,
            params,
            format!("{out}out = 0;\n  (void)SYNCUT(ctx, {call});\n  return out;"),
        )
    }

    fn free(&mut self, ty: &Type) -> String {
        let body = "if (ctx->runtime != NULL) ctx->runtime->free(obj);\n  return 0;".into();
        self.define("int ", &format!("free_{}", self.stem(ty)), &format!(", {}obj", self.c_type(ty)), body)
    }

    /// `shape` and `index`, which every array has.
    fn array_operations(&mut self, ty: &Type, rank: usize, element: &str) -> Operations {
        let (stem, array, indices) =
            (self.stem(ty), format!(", {}arr", self.c_type(ty)), List::integers("i", rank));
        let shape = "return ctx->runtime != NULL ? ctx->runtime->shape(arr) : NULL;".into();
        let params = format!(", {element}*out{array}{}", indices.params());
        [
            ("shape", self.define("const int64_t *", &format!("shape_{stem}"), &array, shape)),
            (
                "index",
                self.checked(
                    &format!("index_{stem}"),
                    &params,
                    &format!("index, out, arr, {}", indices.passed),
                ),
            ),
        ]
        .into()
    }

    fn primitive_array(&mut self, ty: &Type, array: ValueType) -> TypeEntry {
        let (stem, this, name) = (self.stem(ty), self.c_type(ty), literal(&ty.name));
        let (element, sizes) = (names::scalar(array) + " ", List::integers("dim", array.rank));
        let mut ops = self.array_operations(ty, array.rank, &element);
        ops.insert("free", self.free(ty));
        for (op, data, function) in
            [("new", &*format!("const {element}*"), "upload"), ("new_raw", "CUdeviceptr ", "borrow")]
        {
            let (params, call) = (
                format!(", {data}data{}", sizes.params()),
                format!("{function}, {name}, &out, data, {}", sizes.passed),
            );
            ops.insert(op, self.valued(&this, &format!("{op}_{stem}"), &params, &this, &call));
        }
        let params = format!(", {this}arr");
        ops.insert(
            "values",
            self.checked(
                &format!("values_{stem}"),
                &format!("{params}, {element}*data"),
                "download, arr, data",
            ),
        );
        ops.insert(
            "values_raw",
            self.valued(
                "CUdeviceptr ",
                &format!("values_raw_{stem}"),
                &params,
                "uint64_t ",
                "address, arr, &out",
            ),
        );
        TypeEntry::Array { ctype: this, elemtype: array.with_rank(0).to_string(), rank: array.rank, ops }
    }

    fn opaque(&mut self, types: &Types, ty: &Type) -> TypeEntry {
        let (stem, this) = (self.stem(ty), self.c_type(ty));
        let (stored, restore) = (
            format!(", const {this}obj, void **p, size_t *n"),
            format!("restore, {}, &out, p", literal(&ty.name)),
        );
        let ops = [
            ("free", self.free(ty)),
            ("store", self.checked(&format!("store_{stem}"), &stored, "store, obj, p, n")),
            ("restore", self.valued(&this, &format!("restore_{stem}"), ", const void *p", &this, &restore)),
        ];
        let structure = match &ty.kind {
            Kind::Primitive(_) | Kind::Hidden => None,
            Kind::Record(fields) => {
                let (new, fields) = self.record(types, ty, "new", fields);
                Some(Structure::Record { new, fields })
            }
            Kind::Sum(variants) => Some(self.sum(types, ty, variants)),
            Kind::Array { rank, element, fields } => {
                let array = self.opaque_array(ty, *rank, &types[element]);
                Some(match fields.as_ref().map(|fields| self.record(types, ty, "zip", fields)) {
                    Some((zip, fields)) => Structure::RecordArray { array, zip, fields },
                    None => Structure::OpaqueArray(array),
                })
            }
        };
        TypeEntry::Opaque { ctype: this, ops: ops.into(), structure }
    }

    /// The function that makes one from its fields, and those that project them.
    fn record(
        &mut self,
        types: &Types,
        ty: &Type,
        verb: &str,
        fields: &[Member],
    ) -> (String, Vec<manifest::Field>) {
        let (stem, this) = (self.stem(ty), self.c_type(ty));
        let given = self.inputs("f", fields.iter().map(|field| &types[&field.ty]));
        let call = format!("record, {}, out, {}", literal(&ty.name), given.passed);
        let new = self.checked(&format!("{verb}_{stem}"), &format!(", {this}*out{}", given.params()), &call);
        let mut described = Vec::new();
        for (number, field) in fields.iter().enumerate() {
            let name = format!("project_{stem}_{}", names::member(&field.name));
            let params = format!(", {}*out, const {this}obj", self.c_type(&types[&field.ty]));
            let project = self.checked(&name, &params, &format!("project, out, obj, {number}"));
            described.push(manifest::Field { name: field.name.clone(), r#type: field.ty.clone(), project });
        }
        (new, described)
    }

    fn sum(&mut self, types: &Types, ty: &Type, variants: &[Variant]) -> Structure {
        let (stem, this) = (self.stem(ty), self.c_type(ty));
        let mut described = Vec::new();
        for (number, variant) in variants.iter().enumerate() {
            let payload = || variant.payload.iter().map(|member| &types[&member.ty]);
            let (given, taken) = (self.inputs("v", payload()), self.outputs(payload()));
            let name = format!("{stem}_{}", names::member(&variant.name));
            let construct = format!("sum, {}, out, {number}, {}", literal(&ty.name), given.passed);
            let destruct = format!("destruct, {}, obj, {number}", taken.passed);
            described.push(manifest::Variant {
                name: variant.name.clone(),
                payload: payload().map(|ty| ty.name.clone()).collect(),
                construct: self.checked(
                    &format!("new_{name}"),
                    &format!(", {this}*out{}", given.params()),
                    &construct,
                ),
                destruct: self.checked(
                    &format!("destruct_{name}"),
                    &format!("{}, const {this}obj", taken.params()),
                    &destruct,
                ),
            });
        }
        let variant = self.valued(
            "int ",
            &format!("variant_{stem}"),
            &format!(", const {this}obj"),
            "int ",
            "variant, obj, &out",
        );
        Structure::Sum { variant, variants: described }
    }

    fn opaque_array(&mut self, ty: &Type, rank: usize, element: &Type) -> OpaqueArray {
        let (stem, this, one) = (self.stem(ty), self.c_type(ty), self.c_type(element));
        let mut ops = self.array_operations(ty, rank, &one);
        if self.release >= ATTRIBUTES_AND_UPDATES {
            let (sizes, indices) = (List::integers("dim", rank), List::integers("i", rank));
            let new =
                format!("array, {}, out, (const void *const *)elems, {}", literal(&ty.name), sizes.passed);
            let set = format!("set, arr, v, {}", indices.passed);
            ops.insert(
                "new",
                self.checked(
                    &format!("new_{stem}"),
                    &format!(", {this}*out, {one}*elems{}", sizes.params()),
                    &new,
                ),
            );
            ops.insert(
                "set",
                self.checked(
                    &format!("set_{stem}"),
                    &format!(", {this}arr, {one}v{}", indices.params()),
                    &set,
                ),
            );
        }
        OpaqueArray { rank, elemtype: element.name.clone(), ops }
    }

    fn entry_point(&mut self, program: &Program, entry: &Entry) -> manifest::EntryPoint {
        let outs = self.outputs(entry.results.iter().map(|result| &*result.ty));
        let ins = self.inputs("in", entry.params.iter().map(|param| &*param.ty));
        let call = format!("call, {}, {}, {}", literal(&entry.name), outs.passed, ins.passed);
        let cfun = self.checked(
            &format!("entry_{}", names::entry(&entry.name)),
            &(outs.params() + &ins.params()),
            &call,
        );

        let settle = format!("settle, {}, {}", literal(&entry.name), ins.passed);
        self.checked(&format!("settle_{}", names::entry(&entry.name)), &ins.params(), &settle);

        let function = &program[entry.function];
        let output =
            |result: &Param| manifest::Output { r#type: result.ty.name.clone(), unique: result.is_unique };
        let input = |param: &Param| manifest::Input {
            name: param.name.clone(),
            r#type: param.ty.name.clone(),
            unique: param.is_unique,
        };
        let attributes = function.attributes().iter().map(|attribute| attribute.0.to_string());
        manifest::EntryPoint {
            cfun,
            inputs: entry.params.iter().map(input).collect(),
            results: match &entry.results[..] {
                [result] if program.dialect() >= Dialect::V0_27 => Results::Output(output(result)),
                results => Results::Outputs(results.iter().map(output).collect()),
            },
            tuning_params: sizes::listed(program, Some(entry.function)).into_keys().collect(),
            attributes: (self.release >= ATTRIBUTES_AND_UPDATES).then(|| attributes.collect()),
            doc: function.entry().and_then(|entry| entry.documentation.as_deref()).map(Into::into),
        }
    }
}
