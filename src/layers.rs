//! These tests keep the imports of the crate running one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// A layer may import from itself and from those before it.
const LAYERS: [&str; 6] = ["core", "decide", "server", "reply", "wait", "command"];
/// The same holds for the parts of `wait`, of which only the last knows the server.
const PARTS_OF_WAIT: [&str; 7] = ["call", "answer", "clock", "order", "inbox", "service", "driver"];

/// Maps each module's path to its code, leaving out tests and comments.
fn read_modules(directory: &Path, path: &str, modules: &mut BTreeMap<String, String>) {
    for file in fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path()) {
        let name = file.file_stem().unwrap().to_str().unwrap();
        let module = if name == "mod" { path.into() } else { format!("{path}::{name}") };
        if file.is_dir() && name != "tests" {
            read_modules(&file, &module, modules);
        } else if name != "tests" {
            let text = fs::read_to_string(&file).unwrap();
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            modules
                .insert(module, code.take_while(|line| *line != "mod tests {").collect::<Vec<_>>().join(" "));
        }
    }
}

/// Expands what follows `crate::` or `super::` into paths, such as `a::{b, c::d}` into `a::b` and `a::c::d`.
fn expand(text: &str, prefix: &str, paths: &mut Vec<String>) {
    let (mut open, mut path) = (vec![], prefix.to_string());
    for letter in text.chars() {
        match letter {
            '{' if path.ends_with("::") => open.push(path.clone()),
            _ if letter.is_alphanumeric() || "_:".contains(letter) => path.push(letter),
            _ if open.is_empty() => break,
            ',' => paths.push(std::mem::replace(&mut path, open.last().unwrap().clone())),
            '}' => drop(open.pop()),
            _ => {}
        }
    }
    paths.push(path);
}

/// Maps each module to the modules that it imports. The crate root is the empty path.
fn imports() -> BTreeMap<String, BTreeSet<String>> {
    let mut modules = BTreeMap::new();
    for layer in LAYERS {
        read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(layer), layer, &mut modules);
    }
    let imported_by = |(module, code): (&String, &String)| {
        let (parent, mut paths) =
            (format!("{}::", module.rsplit_once("::").unwrap_or_default().0), Vec::new());
        for (start, prefix) in [("crate::", ""), ("super::", &parent), ("pub use ", &format!("{module}::"))] {
            code.split(start).skip(1).for_each(|rest| expand(rest, prefix, &mut paths));
        }
        let module_of = |path: &String| {
            let around =
                modules.keys().filter(|known| format!("{path}::").starts_with(&format!("{known}::")));
            around.max().cloned().unwrap_or_default()
        };
        (module.clone(), paths.iter().map(module_of).filter(|imported| imported != module).collect())
    };
    modules.iter().map(imported_by).collect()
}

#[test]
fn each_layer_imports_only_from_those_below_it() {
    let depth = |module: &str| LAYERS.iter().position(|layer| module.split("::").next() == Some(layer));
    let imports = imports();
    assert!(imports["command::lock"].contains("decide::claim::lock_request"));
    for (module, imported) in
        imports.iter().flat_map(|(module, all)| all.iter().map(move |one| (module, one)))
    {
        assert!(
            depth(imported).is_some_and(|below| Some(below) <= depth(module)),
            "{module} imports `{imported}`"
        );
        let part = |module: &str| {
            let name = module.strip_prefix("wait::")?.split("::").next()?;
            Some(PARTS_OF_WAIT.iter().position(|part| *part == name).expect("each part is listed"))
        };
        assert!(part(module).is_none() || part(imported) <= part(module), "{module} imports {imported}");
        let is_pure = part(module).is_some() && !module.starts_with("wait::driver");
        let knows_too_much = ["server", "reply", "decide::claim", "decide::limit", "decide::combined"]
            .iter()
            .any(|part| imported.starts_with(part));
        assert!(!(is_pure && knows_too_much), "{module} imports {imported}");
    }
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = imports();
    while let Some(leaf) =
        left.iter().find(|(_, imported)| imported.iter().all(|one| !left.contains_key(one)))
    {
        let leaf = leaf.0.clone();
        left.remove(&leaf);
    }
    assert!(left.is_empty(), "these are in a circle, or import one: {:?}", left.keys());
}
