//! Fuzzes problem files and command-line problems. Each must be refused with a message, or be read and printed again.

use clap::Parser;
use proptest::prelude::*;
use proptest::sample::select;
use testkit::fuzzing::{is_printable, mutations, seeded};

use super::{COLUMNS, OPS, Workload, file};
use crate::args::Command;

const FILES: &[&str] = &[
    "m,n,k\n64,32,16\n1,4096,128\n",
    "Shapes\r\n\r\nGroup;M;N;K;Input type;alpha\r\n\"a;b\";8;8;8;u8xi8;0,5\r\nc;8;2;8,0;tf32;1\r\nTotal;16;10;16;;\r\n",
    "| m | n | k | op | batch |\n|--|--|--|--|--|\n| 8 | 6 | 4 | swiglu | 2 |\n# note\n| 8 | 8 | 8 | grouped | 3 |\n",
    "m\tn\tk\tlayout\tpad_a\toffset_d\tbeta\tconjugate\tinput\toutput\n3\t5\t7\tcr\t1\t2\t-1\tab\tci8\tc32\n",
];
const LINES: &[&str] = &[
    "64x32x16",
    "8×6×4 --op softmax --input-type f16 --output-type f32 --batch 3 --layout cc --alpha -0.5 --beta 2",
    "8x8x32 --op gather --batch 2 --pad-a 1 --pad-b 2 --pad-d 3 --offset-a 4 --offset-b 5 --offset-d 6",
];

/// The problem of `anygemm verify` with these arguments.
fn stated(line: &str) -> Option<Workload> {
    let Command::Verify(verify) =
        Command::try_parse_from(["anygemm", "verify"].into_iter().chain(line.split(' '))).ok()?
    else {
        return None;
    };
    verify.problems.read().ok()??.pop()
}

fn check(workload: &Workload) -> Result<(), TestCaseError> {
    prop_assert_eq!(stated(&workload.arguments()), Some(Workload { group: String::new(), ..workload.clone() }));
    match workload.case() {
        Ok(case) => prop_assert_eq!(case.input, workload.input),
        Err(error) => prop_assert!(error.is_refusal() && is_printable(&error.to_string()), "{:?}", error),
    }
    Ok(())
}

fn encoded(text: &str, encoding: &str) -> Vec<u8> {
    match encoding {
        "utf-16" => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        "low bytes" => text.chars().map(|character| character as u8).collect(),
        _ => text.into(),
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn a_file_is_refused_or_holds_problems_that_can_be_stated_again(
        text in mutations(FILES, &[COLUMNS, OPS].concat()),
        encoding in select(vec!["utf-8", "utf-8", "utf-16", "low bytes"]),
    ) {
        match file::parse(&encoded(&text, encoding)) {
            Ok(workloads) => workloads.iter().take(4).try_for_each(check)?,
            Err(why) => prop_assert!(is_printable(&why) && why.contains("line"), "{:?}", why),
        }
    }

    #[test]
    fn a_command_line_is_refused_or_can_be_stated_again(line in mutations(LINES, OPS)) {
        stated(&line).iter().try_for_each(check)?;
    }
}

#[test]
fn the_samples_are_sound() {
    assert!(FILES.iter().all(|text| file::parse(text.as_bytes()).is_ok()));
    assert!(LINES.iter().all(|line| stated(line).is_some_and(|workload| workload.case().is_ok())));
}
