//! Imports run one way. Unit tests are exempt, since they state their products through the public API.

use std::fs;
use std::path::{Path, PathBuf};

/// Each crate's top-level modules, from the top down. Those on one line may not import each other.
const CRATES: [(&str, &[&str]); 3] = [
    ("src", &["api", "dispatch", "planner runtime", "cache parallel"]),
    (
        "kernels",
        &[
            "banks",
            "generate",
            "probe",
            "registry",
            "cuda spirv",
            "header portable",
            "schedule",
            "tile",
            "ir",
            "problem",
        ],
    ),
    (
        "cli/src",
        &[
            "ablate calibrate devices emit help multiply profile sweep tune verify",
            "bench",
            "timing",
            "check",
            "machine",
            "args",
            "workload",
            "case",
            "addressing interrupt resident",
            "input memory output",
            "error number",
        ],
    ),
];

fn sources(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let all = paths.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] });
    let is_test = |name: &str| ["tests.rs", "fuzz.rs"].iter().any(|end| name.ends_with(end));
    all.filter(|path| path.extension() == Some("rs".as_ref()) && !is_test(&path.to_string_lossy().replace('\\', "/")))
        .collect()
}

/// The first name of each path from the crate's root, in a module that is so many levels below it.
fn imports(text: &str, depth: usize) -> Vec<String> {
    let lines = text.lines().take_while(|&line| line != "mod tests {").filter(|line| !line.trim().starts_with("//"));
    // A path in an exported macro is its user's import.
    let code = lines.collect::<String>().replace("$crate::", "").replace(&"super::".repeat(depth), "crate::");
    let word =
        |path: &str| path.trim().chars().take_while(|&letter| letter.is_alphanumeric() || letter == '_').collect();
    let names = |rest: &str| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(word).collect(),
        None => vec![word(rest)],
    };
    code.split("crate::").skip(1).flat_map(names).collect()
}

fn upward_imports(layers: &[&str], module: &str, text: &str, depth: usize) -> Vec<String> {
    let level = |name: &str| layers.iter().position(|layer| layer.split(' ').any(|member| member == name));
    let own = level(module).unwrap_or_else(|| panic!("{module} is in no layer"));
    imports(text, depth)
        .into_iter()
        .filter(|name| name != module && level(name).is_none_or(|level| level <= own))
        .collect()
}

#[test]
fn no_module_imports_from_its_own_layer_a_higher_one_or_the_root() {
    let mut faults = Vec::new();
    for (folder, layers) in CRATES {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        if !root.exists() {
            return testkit::needs::skip("the sources are not here");
        }
        for path in sources(&root) {
            let relative = path.strip_prefix(&root).unwrap().with_extension("");
            let parts: Vec<_> =
                relative.iter().map(|part| part.to_str().unwrap()).filter(|&part| part != "mod").collect();
            if !matches!(parts[..], ["lib" | "main"]) {
                let names = upward_imports(layers, parts[0], &fs::read_to_string(&path).unwrap(), parts.len());
                faults.extend(names.iter().map(|name| format!("{folder}/{} imports {name}", relative.display())));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn an_upward_import_is_noticed_however_it_is_written() {
    let text =
        "use crate::{cache, planner};\nuse super::super::api::Device;\nfn f() { crate::Gemm::new() }\n// crate::api";
    assert_eq!(upward_imports(CRATES[0].1, "runtime", text, 2), ["planner", "api", "Gemm"]);
}
