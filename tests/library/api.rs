//! Holds the public API against its listing in `tests/api.txt`. A change to it is then a decision.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use testkit::needs;

/// The other automatic traits come and go with Rust's versions.
const UNPROMISED: [&str; 5] = ["Freeze", "Unpin", "UnsafeUnpin", "RefUnwindSafe", "UnwindSafe"];

fn items(json: &Path) -> Result<Vec<String>, String> {
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
    let api = api.map_err(|error| format!("this Rust's JSON needs another version of public-api: {error}"))?;
    Ok(api.items().map(ToString::to_string).collect())
}

/// The kernel crate's lines about the types that the library exports, without the modules that they lie in.
fn exported(own: &[String], kernels: &[String]) -> Vec<String> {
    let names: BTreeSet<_> = own.iter().filter_map(|line| line.strip_prefix("pub use ")?.rsplit("::").next()).collect();
    let about_one = |line: &String| {
        let mut parts = line.split("anygemm_kernels::");
        let start = parts.next()?;
        let paths: Vec<_> = parts.map(|path| path.trim_start_matches(|c| matches!(c, 'a'..='z' | '_' | ':'))).collect();
        let subject = if start.starts_with("impl") { paths.last() } else { paths.first() }?;
        let name = subject.split(|letter: char| !letter.is_alphanumeric()).next()?;
        names.contains(name).then(|| format!("{start}anygemm::{}", paths.join("anygemm::")))
    };
    kernels.iter().filter_map(about_one).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn the_public_api_is_the_listed_one() {
    let json = env::var_os("ANYGEMM_RUSTDOC").ok_or("ANYGEMM_RUSTDOC is not set; scripts/test sets it".into());
    let api = json.and_then(|json| {
        let own = items(Path::new(&json))?;
        let kernels = items(&Path::new(&json).with_file_name("anygemm_kernels.json"))?;
        Ok([own.clone(), exported(&own, &kernels)].concat())
    });
    if !needs::has("rustdoc", api.is_ok(), api.as_ref().err().map_or("", String::as_str)) {
        return;
    }
    let is_promised = |line: &String| !UNPROMISED.iter().any(|name| line.contains(&format!("::{name} for ")));
    let found: Vec<_> = api.unwrap().into_iter().filter(is_promised).collect();

    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/api.txt");
    if env::var_os("ANYGEMM_UPDATE_API").is_some() {
        fs::write(&file, found.join("\n") + "\n").unwrap();
    }
    let listed: BTreeSet<_> = fs::read_to_string(file).unwrap().lines().map(String::from).collect();
    let found = BTreeSet::from_iter(found);
    let [gone, new] = [listed.difference(&found), found.difference(&listed)].map(Vec::from_iter);
    assert!(gone.is_empty(), "these are gone, which needs a step in CHANGELOG.md: {gone:#?}\nThese are new: {new:#?}");
    assert!(new.is_empty(), "these are new; if they are meant, run with ANYGEMM_UPDATE_API=1: {new:#?}");
}
