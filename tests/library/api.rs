//! Holds the public API against its listing in `tests/api.txt`. A change to it is then a decision.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::{env, fs};

use testkit::needs;

/// These automatic traits come and go with Rust's versions.
const UNPROMISED: [&str; 6] = ["Freeze", "Unpin", "UnsafeUnpin", "RefUnwindSafe", "UnwindSafe", "StructuralPartialEq"];

/// A crate's items, each once. Of a trait's impl only the associated types are listed, since the trait fixes the rest.
fn items(json: &Path) -> Result<Vec<String>, String> {
    assert!(json.exists(), "rustdoc has not written {}; its errors stand above", json.display());
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    let api = api.map_err(|error| format!("this Rust's JSON needs another version of public-api: {error}"))?;
    let impls = api.items().filter(|item| item.to_string().contains(" for ")).map(|item| Some(item.id()));
    let (impls, mut seen) = (HashSet::<_>::from_iter(impls), HashSet::new());
    let listed = api.items().filter(|item| !impls.contains(&item.parent_id()) || item.to_string().contains("pub type"));
    let is_promised = |line: &String| !UNPROMISED.iter().any(|name| line.contains(&format!("::{name} for ")));
    Ok(listed.map(ToString::to_string).filter(|line| is_promised(line) && seen.insert(line.clone())).collect())
}

/// A line with each path into the kernel crate written as `anygemm::Name`.
fn shortened(line: &str) -> String {
    let mut parts = line.split("anygemm_kernels::");
    let start = parts.next().unwrap_or_default().to_owned();
    parts.fold(start, |line, path| line + "anygemm::" + path.trim_start_matches(|c| matches!(c, 'a'..='z' | '_' | ':')))
}

/// Whether the other lines imply this one. A type is `Send` and `Sync` unless a line denies that or sets a condition.
fn goes_without_saying(line: &str, all: &[String]) -> bool {
    let is_automatic = [" core::marker::Send for", " core::marker::Sync for"].iter().any(|it| line.contains(it));
    let is_required = |[it, by]: [&str; 2]| line.contains(it) && all.contains(&line.replace(it, by));
    let is_heading = line.starts_with("impl anygemm::") && !line.contains(" for ");
    (is_automatic || is_heading) && !line.contains(" where ")
        || is_required(["clone::Clone for", "marker::Copy for"])
        || is_required(["::PartialEq for", "::Eq for"])
}

/// The library's own lines, and then the kernel crate's about the types that the library exports.
fn listing(json: &Path) -> Result<Vec<String>, String> {
    let (own, kernels) = (items(json)?, items(&json.with_file_name("anygemm_kernels.json"))?);
    let names: HashSet<_> = own.iter().filter_map(|line| line.strip_prefix("pub use ")?.rsplit("::").next()).collect();
    let is_exported = |line: &String| {
        let mut paths = line.split("anygemm::").skip(1);
        let subject = if line.starts_with("impl") { paths.last() } else { paths.next() };
        subject.and_then(|path| path.split(|c: char| !c.is_alphanumeric()).next()).is_some_and(|it| names.contains(it))
    };
    let exported: BTreeSet<_> = kernels.iter().map(|line| shortened(line)).filter(is_exported).collect();
    let all: Vec<_> = own.iter().map(|line| shortened(line)).chain(exported).collect();
    Ok(all.iter().filter(|line| !goes_without_saying(line, &all)).cloned().collect())
}

#[test]
fn the_public_api_is_the_listed_one() {
    let json = env::var_os("ANYGEMM_RUSTDOC").ok_or("ANYGEMM_RUSTDOC is not set; scripts/test sets it".into());
    let api = json.and_then(|json| listing(Path::new(&json)));
    if !needs::has("rustdoc", api.is_ok(), api.as_ref().err().map_or("", String::as_str)) {
        return;
    }
    let (found, file) = (api.unwrap(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/api.txt"));
    if env::var_os("ANYGEMM_UPDATE_API").is_some() {
        fs::write(&file, found.join("\n") + "\n").unwrap();
    }
    let listed: BTreeSet<_> = fs::read_to_string(file).unwrap().lines().map(String::from).collect();
    let found = BTreeSet::from_iter(found);
    let [gone, new] = [listed.difference(&found), found.difference(&listed)].map(Vec::from_iter);
    assert!(gone.is_empty(), "these are gone, which needs a step in CHANGELOG.md: {gone:#?}\nThese are new: {new:#?}");
    assert!(new.is_empty(), "these are new; if they are meant, run with ANYGEMM_UPDATE_API=1: {new:#?}");
}
