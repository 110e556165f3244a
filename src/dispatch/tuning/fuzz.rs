//! Fuzzes the text of tuning files. Each must be refused with a message, or accept a new plan and keep its old ones.

use std::collections::HashMap;

use proptest::prelude::*;
use testkit::fuzzing::{is_printable, mutations, seeded};

use super::format::{Document, Entry};
use super::key::Key;

const FILES: &[&str] = &[
    "anygemm-tuning 1\n\nend\n",
    "anygemm-tuning 1\n\ndevice   a GPU\nproblem  8x8x8\nplan     stages=2\nnote     quick\n\nend\n",
    "\u{feff}anygemm-tuning 1\r\n# ours\r\ndevice a GPU\r\nproblem 8x8x8\r\nplan swap=1\r\nend\r\nanygemm-tuning 1\n\
     device other\nproblem 1x2x3\nplan future=7\ndevice a GPU\n# again\nproblem 8x8x8\nplan split=2\nend",
];

fn plans(document: &Document) -> HashMap<Key, Entry> {
    document.entries().map(|entry| (entry.key.clone(), entry.clone())).collect()
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_file_is_refused_or_keeps_its_plans_beside_a_new_one(text in mutations(FILES, &[])) {
        let key = Key { device: "a GPU".into(), problem: "8x8x8".into() };
        let entry = Entry { key, plan: "stages=3".into(), note: "new".into() };
        match Document::parse(&text) {
            Ok(document) => {
                let mut expected = plans(&document);
                expected.insert(entry.key.clone(), entry.clone());
                prop_assert_eq!(Document::parse(&document.with(&entry)).map(|after| plans(&after)), Ok(expected));
            }
            Err(why) => prop_assert!(is_printable(&why) && why.len() < 400 && !FILES.contains(&&*text), "{:?}", why),
        }
    }
}
