//! Which source files may import which.
//!
//! A file imports another when it names an item that the other defines, through however many
//! re-exports. Declaring a module is no import, nor is a `pub use` of an item that the file
//! does not use itself. Test modules and comments are not read, and a method call is not
//! traced to its `impl`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use proc_macro2::{TokenStream, TokenTree};
use syn::{UseTree, Visibility, visit::Visit};

/// Each may import only from itself and from those after it.
const LAYERS: [&str; 6] = ["client", "http", "policy", "limiter", "store", "bucket"];
const TRANSPORT: &str = "store/redis/transport";

#[test]
fn the_gateway_has_no_import_circle() {
    assert_no_circle(&imports(&sources("weir-gateway"), "main.rs"));
}

#[test]
fn the_envoy_service_has_no_import_circle() {
    assert_no_circle(&imports(&sources("weir-envoy"), "lib.rs"));
}

#[test]
fn the_meter_has_no_import_circle() {
    assert_no_circle(&imports(&sources("weir-meter"), "lib.rs"));
}

#[test]
fn the_library_has_no_import_circle() {
    assert_no_circle(&imports(&sources("tower-weir"), "lib.rs"));
}

#[test]
fn the_library_imports_one_way() {
    let imports = imports(&sources("tower-weir"), "lib.rs");
    let layer = |file| LAYERS.iter().position(|layer| is_in(file, layer));
    let mut wrong = Vec::new();
    for (file, imported) in &imports {
        for other in imported {
            let points_back = layer(file).zip(layer(other)).is_some_and(|(from, to)| to < from);
            if points_back || (is_in(file, TRANSPORT) && is_in(other, "bucket")) {
                wrong.push(format!("{file} -> {other}"));
            }
        }
    }
    assert!(wrong.is_empty(), "these imports point the wrong way:\n{}", wrong.join("\n"));
    // Or renaming a directory would turn its rule off.
    for directory in LAYERS.into_iter().chain([TRANSPORT]) {
        assert!(imports.keys().any(|file| is_in(file, directory)), "there is no {directory}");
    }
}

#[test]
fn a_circle_is_found_and_only_where_there_is_one() {
    let circle_with = |b: &str| {
        let src = tempfile::tempdir().unwrap();
        let lib = "mod a; mod b; pub use a::A; pub use b::B; struct Root(B);";
        for (file, text) in [("lib.rs", lib), ("a.rs", "use crate::B; struct A;"), ("b.rs", b)] {
            fs::write(src.path().join(file), text).unwrap();
        }
        find_circle(&imports(src.path(), "lib.rs")).unwrap_or_default()
    };
    for b in [
        "use crate::{A as Renamed};",
        "struct B(super::A);",
        "use crate::a; struct B(a::A);",
        "pub use crate::A; struct B(A);",
        "fn f() { vec![(crate::A, 1)]; }",
        "mod inner { use super::super::A; }",
    ] {
        assert_eq!(circle_with(b), "a.rs -> b.rs -> a.rs", "{b}");
    }
    assert_eq!(circle_with("use super::Root;"), "b.rs -> lib.rs -> b.rs");
    for b in [
        "/// [`crate::A`]\npub(super) struct B;",
        "pub use crate::A;",
        "#[cfg(test)] mod tests { use crate::A; }",
        "use anyhow::anyhow;",
    ] {
        assert_eq!(circle_with(b), "", "{b}");
    }
}

/// For each file, the files that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;
/// The names in a path such as `crate::store::Name`.
type Segments = Vec<String>;

fn sources(package: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(package).join("src")
}

fn is_in(file: &str, module: &str) -> bool {
    Path::new(file).with_extension("").starts_with(module)
}

fn assert_no_circle(imports: &Imports) {
    if let Some(circle) = find_circle(imports) {
        panic!("these files import each other: {circle}");
    }
}

fn find_circle(imports: &Imports) -> Option<String> {
    fn walk<'a>(
        file: &'a str,
        imports: &'a Imports,
        trail: &[&'a str],
        visited: &mut BTreeSet<&'a str>,
    ) -> Option<String> {
        if let Some(start) = trail.iter().position(|earlier| *earlier == file) {
            return Some(format!("{} -> {file}", trail[start..].join(" -> ")));
        }
        if visited.contains(file) {
            return None;
        }
        visited.insert(file);
        let trail = [trail, &[file]].concat();
        imports[file].iter().find_map(|next| walk(next, imports, &trail, visited))
    }
    let mut visited = BTreeSet::new();
    imports.keys().find_map(|file| walk(file, imports, &[], &mut visited))
}

fn imports(src: &Path, root_file: &str) -> Imports {
    let mut tree = ModuleTree { src, modules: BTreeMap::new(), current: Vec::new() };
    tree.read_file(root_file.to_owned());
    let mut imports = Imports::new();
    for (name, module) in &tree.modules {
        let defining = module.mentions.iter().filter_map(|path| tree.defining_file(name, path));
        let others = defining.filter(|file| **file != module.file).cloned();
        imports.entry(module.file.clone()).or_default().extend(others);
    }
    imports
}

#[derive(Default)]
struct Module {
    file: String,
    /// The path that each name brought in by a `use` stands for.
    uses: BTreeMap<String, Segments>,
    /// Every path in the code and in a private `use`.
    mentions: Vec<Segments>,
}

/// A crate's modules, each under its path from the root.
struct ModuleTree<'a> {
    src: &'a Path,
    modules: BTreeMap<Segments, Module>,
    /// The module that is being read.
    current: Segments,
}

impl ModuleTree<'_> {
    /// Where the item is defined that `path` names in `module`. `None` if it names a module.
    fn defining_file(&self, module: &[String], path: &[String]) -> Option<&String> {
        let (first, rest) = path.split_first()?;
        let here = &self.modules[module];
        assert!(first != "*", "a glob import of {} cannot be traced; name the items", here.file);
        let child = [module, &path[..1]].concat();
        let has_child = self.modules.contains_key(&child);
        // Following `use anyhow::anyhow` would never end.
        let used = here.uses.get(first).filter(|target| has_child || target[0] != *first);
        match (first.as_str(), used) {
            ("crate", _) => self.defining_file(&[], rest),
            ("self", _) => self.defining_file(module, rest),
            ("super", _) => self.defining_file(module.split_last()?.1, rest),
            _ if has_child && (used.is_none() || !rest.is_empty()) => {
                self.defining_file(&child, rest)
            }
            (_, Some(target)) => self.defining_file(module, &[target, rest].concat()),
            // What came from nowhere else is defined here, perhaps by a macro.
            (_, None) => Some(&here.file),
        }
    }

    fn module(&mut self) -> &mut Module {
        self.modules.entry(self.current.clone()).or_default()
    }

    fn read_file(&mut self, file: String) {
        let text = fs::read_to_string(self.src.join(&file)).expect(&file);
        let syntax = syn::parse_file(&text).expect(&file);
        self.module().file = file;
        self.visit_file(&syntax);
    }

    fn read_use(&mut self, tree: &UseTree, mut path: Segments, is_private: bool) {
        let (item, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.read_use(&step.tree, path, is_private);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.read_use(tree, path.clone(), is_private);
                }
                return;
            }
            UseTree::Glob(_) => {
                path.push("*".to_owned());
                return self.module().mentions.push(path);
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if item != "self" {
            path.push(item.to_string());
        }
        if is_private {
            self.module().mentions.push(path.clone());
        }
        let name = alias.unwrap_or_else(|| path[path.len() - 1].clone());
        self.module().uses.insert(name, path);
    }

    /// A macro's input need not be Rust, so its paths are picked out of the tokens.
    fn read_tokens(&mut self, tokens: TokenStream) {
        let mut paths: Vec<Segments> = Vec::new();
        let mut colons = 0;
        for token in tokens {
            match &token {
                TokenTree::Ident(name) => match paths.last_mut() {
                    Some(path) if colons == 2 => path.push(name.to_string()),
                    _ => paths.push(vec![name.to_string()]),
                },
                TokenTree::Group(group) => self.read_tokens(group.stream()),
                TokenTree::Punct(_) | TokenTree::Literal(_) => {}
            }
            let is_colon = matches!(token, TokenTree::Punct(mark) if mark.as_char() == ':');
            colons = if is_colon { colons + 1 } else { 0 };
        }
        self.module().mentions.extend(paths);
    }
}

impl Visit<'_> for ModuleTree<'_> {
    fn visit_item_mod(&mut self, item: &syn::ItemMod) {
        if item.attrs.iter().any(is_cfg_test) {
            return;
        }
        let parent_file = self.module().file.clone();
        self.current.push(item.ident.to_string());
        let stem = self.current.join("/");
        if item.content.is_some() {
            self.module().file = parent_file;
            syn::visit::visit_item_mod(self, item);
        } else if self.src.join(&stem).join("mod.rs").exists() {
            self.read_file(format!("{stem}/mod.rs"));
        } else {
            self.read_file(format!("{stem}.rs"));
        }
        self.current.pop();
    }

    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.read_use(&item.tree, Vec::new(), matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_path(&mut self, path: &syn::Path) {
        if path.leading_colon.is_none() {
            let segments = path.segments.iter().map(|segment| segment.ident.to_string());
            self.module().mentions.push(segments.collect());
        }
        syn::visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.read_tokens(call.tokens.clone());
    }
}

/// `#[cfg(test)]` or `#[cfg(all(test, ...))]`.
fn is_cfg_test(attribute: &syn::Attribute) -> bool {
    let syn::Meta::List(list) = &attribute.meta else { return false };
    let condition = list.tokens.to_string().replace(' ', "");
    list.path.is_ident("cfg") && (condition == "test" || condition.starts_with("all(test,"))
}
