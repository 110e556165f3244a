//! Holds the public API against its listing in `tests/api.txt`. A change to it is then a decision.

use std::collections::BTreeSet;
use std::path::Path;
use std::{env, fs};

use testkit::needs;

/// The other automatic traits come and go with Rust's versions.
const UNPROMISED: [&str; 5] = ["Freeze", "Unpin", "UnsafeUnpin", "RefUnwindSafe", "UnwindSafe"];

#[test]
fn the_public_api_is_the_listed_one() {
    let json = env::var_os("ANYGEMM_RUSTDOC").ok_or("ANYGEMM_RUSTDOC is not set; scripts/test sets it".into());
    let api = json.and_then(|json| {
        let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build();
        api.map_err(|error| format!("this Rust's JSON needs another version of public-api: {error}"))
    });
    if !needs::has("rustdoc", api.is_ok(), api.as_ref().err().map_or("", String::as_str)) {
        return;
    }
    let is_promised = |line: &String| !UNPROMISED.iter().any(|name| line.contains(&format!("::{name} for ")));
    let found: Vec<_> = api.unwrap().items().map(ToString::to_string).filter(is_promised).collect();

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
