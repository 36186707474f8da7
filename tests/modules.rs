//! The modules of each crate depend on each other in one direction only.
//!
//! A top-level module, with all that is inside it, depends on another if its code outside tests names something
//! there through `crate::` or `super::`, be that by a name that the crate's root exports again.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use petgraph::algo::tarjan_scc;
use petgraph::graph::DiGraph;
use syn::visit::{self, Visit};
use syn::{Attribute, Item, UseTree};

/// Each path that a `use` brings in, with the name that it gets.
fn imports(tree: &UseTree, prefix: &[String]) -> Vec<(Vec<String>, String)> {
    let with = |last: &syn::Ident| [prefix, &[last.to_string()]].concat();
    match tree {
        UseTree::Path(path) => imports(&path.tree, &with(&path.ident)),
        UseTree::Name(name) => vec![(with(&name.ident), name.ident.to_string())],
        UseTree::Rename(rename) => vec![(with(&rename.ident), rename.rename.to_string())],
        UseTree::Glob(_) => vec![(prefix.into(), "*".into())],
        UseTree::Group(group) => group.items.iter().flat_map(|tree| imports(tree, prefix)).collect(),
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|attribute| {
        let path = attribute.path();
        path.is_ident("test")
            || path.is_ident("cfg") && attribute.parse_args::<syn::Ident>().is_ok_and(|what| what == "test")
    })
}

/// Collects the names in the crate's root that some code refers to.
struct Mentions<'a> {
    folder: &'a Path,
    /// The module that is being read.
    module: Vec<String>,
    names: BTreeSet<String>,
}

impl Mentions<'_> {
    fn note(&mut self, path: &[String]) {
        let supers = path.iter().take_while(|segment| *segment == "super").count();
        if path[0] == "crate" {
            self.names.extend(path.get(1).cloned());
        } else if supers == self.module.len() {
            self.names.extend(path.get(supers).cloned());
        }
    }
}

impl Visit<'_> for Mentions<'_> {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if is_for_tests(&item.attrs) {
            return;
        }
        self.module.push(item.ident.to_string());
        if item.content.is_some() {
            visit::visit_item_mod(self, item);
        } else {
            let path = self.folder.join(self.module.join("/"));
            self.visit_file(&parse(&if path.join("mod.rs").exists() {
                path.join("mod.rs")
            } else {
                path.with_extension("rs")
            }));
        }
        self.module.pop();
    }

    fn visit_item_fn(&mut self, item: &syn::ItemFn) {
        if !is_for_tests(&item.attrs) {
            visit::visit_item_fn(self, item);
        }
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        for (path, _) in imports(&item.tree, &[]) {
            self.note(&path);
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        self.note(&path.segments.iter().map(|segment| segment.ident.to_string()).collect::<Vec<_>>());
        visit::visit_path(self, path);
    }
}

fn parse(file: &Path) -> syn::File {
    syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap()
}

/// For each top-level module: the others that it depends on, and by which names.
type Dependencies = BTreeMap<String, BTreeMap<String, Vec<String>>>;

fn dependencies(root: &Path) -> Dependencies {
    let (mut homes, mut mentioned) = (BTreeMap::new(), BTreeMap::new());
    for item in parse(root).items {
        match item {
            Item::Mod(module) => {
                let mut mentions =
                    Mentions { folder: root.parent().unwrap(), module: Vec::new(), names: BTreeSet::new() };
                mentions.visit_item_mod(&module);
                homes.insert(module.ident.to_string(), module.ident.to_string());
                mentioned.insert(module.ident.to_string(), mentions.names);
            }
            Item::Use(import) => {
                for (path, name) in imports(&import.tree, &[]) {
                    homes.entry(name).or_insert_with(|| {
                        path[usize::from(path[0] == "crate" || path[0] == "self")].clone()
                    });
                }
            }
            _ => {}
        }
    }
    let mut dependencies = Dependencies::new();
    for (module, names) in &mentioned {
        let own = dependencies.entry(module.clone()).or_default();
        for name in names {
            if let Some(home) = homes.get(name).filter(|&home| home != module && mentioned.contains_key(home))
            {
                own.entry(home.clone()).or_default().push(name.clone());
            }
        }
    }
    dependencies
}

/// Each dependency that is part of a cycle.
fn cycles(dependencies: &Dependencies) -> Vec<String> {
    let mut graph = DiGraph::<&str, ()>::new();
    let nodes: BTreeMap<_, _> = dependencies.keys().map(|module| (module, graph.add_node(module))).collect();
    for (module, others) in dependencies {
        graph.extend_with_edges(others.keys().map(|other| (nodes[module], nodes[other])));
    }
    let mut found = Vec::new();
    for component in tarjan_scc(&graph) {
        for module in component.iter().map(|&node| graph[node]) {
            let inside = dependencies[module].iter().filter(|(other, _)| component.contains(&nodes[other]));
            found.extend(inside.map(|(other, names)| format!("{module} -> {other} ({})", names.join(", "))));
        }
    }
    found.sort();
    found
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn no_crate_has_a_cycle_among_its_modules() {
    let folders =
        fs::read_dir(workspace()).unwrap().map(|entry| entry.unwrap().path()).chain([workspace().into()]);
    let roots = folders.flat_map(|folder| ["src/lib.rs", "src/main.rs"].map(|root| folder.join(root)));
    let roots: Vec<_> = roots.filter(|root| root.exists()).collect();
    assert!(roots.contains(&workspace().join("runtime/src/lib.rs")));
    let mut report = String::new();
    for root in roots {
        for dependency in cycles(&dependencies(&root)) {
            report += &format!("{}: {dependency}\n", root.strip_prefix(workspace()).unwrap().display());
        }
    }
    assert!(report.is_empty(), "these are part of cycles:\n{report}");
}

#[test]
fn the_executor_knows_no_device_by_name() {
    let executor = &dependencies(&workspace().join("runtime/src/lib.rs"))["exec"];
    assert!(executor.contains_key("device"));
    assert!(["sim", "cuda", "driver"].iter().all(|device| !executor.contains_key(*device)), "{executor:?}");
}

#[test]
fn a_cycle_is_found_through_an_export_and_a_nested_module_but_not_through_a_test() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write("lib.rs", "mod a; mod b; mod c; pub use a::{First as One};");
    write("a.rs", "pub struct First(crate::b::Second, crate::c::Third);");
    write("b.rs", "mod inner { use super::super::One; }");
    write("c.rs", "#[cfg(test)] mod tests { use crate::a; } #[test] fn test() { crate::a::f() }");
    assert_eq!(cycles(&dependencies(&folder.path().join("lib.rs"))), ["a -> b (b)", "b -> a (One)"]);
}
