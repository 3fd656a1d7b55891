//! Makes tests of the manual's Rust blocks, so that they use the very code that readers copy.
//!
//! Every page becomes a module of doctests. The blocks of the guides are also cut out, each named
//! for the heading above it, for `recipes/` to run.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=../docs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let mut modules = String::new();
    for page in pages(Path::new("../docs"))?.into_iter().chain(["../README.md".into()]) {
        let name = page
            .to_string_lossy()
            .to_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let (path, name) = (page.canonicalize()?, name.trim_matches('_'));
        modules += &format!("#[doc = include_str!({path:?})]\nmod {name} {{}}\n");
        if page.starts_with("../docs/guides") {
            cut_out(&page, &out)?;
        }
    }
    fs::write(out.join("pages.rs"), modules)
}

fn pages(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(directory)? {
        match entry?.path() {
            path if path.is_dir() => found.extend(pages(&path)?),
            path if path.extension().is_some_and(|ending| ending == "md") => found.push(path),
            _ => {}
        }
    }
    Ok(found)
}

fn cut_out(page: &Path, out: &Path) -> io::Result<()> {
    for section in fs::read_to_string(page)?.replace('\r', "").split("\n## ").skip(1) {
        let name = section.lines().next().unwrap_or_default().to_lowercase().replace(' ', "-");
        let blocks = section.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next());
        fs::write(out.join(name + ".rs"), blocks.collect::<String>())?;
    }
    Ok(())
}
