//! Cuts each Rust block out of the pages of recipes, named for the heading above
//! it, so that the tests run the very code that readers copy.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    ["../docs/guides/recipes.md", "../docs/guides/true-costs.md"].into_iter().try_for_each(cut_out)
}

fn cut_out(page: &str) -> io::Result<()> {
    println!("cargo::rerun-if-changed={page}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    for section in fs::read_to_string(page)?.replace('\r', "").split("\n## ").skip(1) {
        let name = section.lines().next().unwrap_or_default().to_lowercase().replace(' ', "-");
        let blocks = section.split("```rust\n").skip(1).filter_map(|rest| rest.split("```").next());
        fs::write(out.join(name + ".rs"), blocks.collect::<String>())?;
    }
    Ok(())
}
