//! Problem files as people and spreadsheets save them, read through `verify`, which prints what it understood.

use crate::harness::{Folder, Run};

fn verify(file: impl AsRef<[u8]>, flags: &str) -> Run {
    Folder::new().write("suite.csv", file).run(&format!("verify --suite suite.csv --device cpu --format csv {flags}"))
}

#[test]
fn every_way_of_saving_gives_the_same_problems() {
    let plain = "input,m,n,k,layout,pad_a,alpha\nf16,3,4,5,cr,1,0.5\nbf16,6,7,8,rc,0,1\n";
    let expected = verify(plain, "").succeeds().stdout;
    assert!(expected.contains("3x4x5 f16→f16; A 3×5 strides [1, 4]") && expected.contains("alpha 0.5"), "{expected}");
    let utf16 = |text: &str, encode: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(encode).collect::<Vec<_>>();
    let variants: [Vec<u8>; _] = [
        plain.replace(',', ";").replace('.', ",").into(),
        plain.replace(',', "\t").replace('\n', "\r\n").into(),
        plain.replace(',', " | ").replace('\n', "\r").into(),
        plain.replace(',', "   ").into(),
        plain.to_uppercase().replace("PAD_A", "Pad A").into(),
        format!("\u{feff}{plain}").into(),
        format!("Shapes, March\n\n{}# the end", plain.replace('\n', "\n,,,\n\n")).into(),
        format!("Größen\n{plain}").into(),
        utf16(&format!("\u{feff}{plain}"), u16::to_be_bytes),
        utf16(&format!("\u{feff}{plain}"), u16::to_le_bytes),
        format!("```\n{}```\n", plain.replacen('\n', "\n---,--:,--:\n", 1).replace(',', "|")).into(),
        format!("# {plain}").into(),
        format!("# {}", plain.replace(',', " ")).into(),
        format!("#k,n,m\n# a 5\" disk, \"open\n{plain}#f16,64,64,64\n  # f16,64,64,64\n").into(),
        plain.replace("bf16", "bfloat16").replace("\nf16", "\nfloat16").into(),
        plain.replace("alpha\n", "alpha,remark\n").replace("0.5", "0.5,\"two\n\"\"lines\"\"\"").into(),
        "k,alpha,\"n\",layout,m,pad_a,input,\n5.0,.5,4,cr,3,1,f16,\n8,,7,,6".into(),
    ];
    for variant in variants {
        assert_eq!(verify(&variant, "").succeeds().stdout, expected, "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn a_bad_cell_is_named_by_line_and_column() {
    verify("Title\n\nm,n,k\n1,2,3\n\n\n4,five,6\n", "").exits(2, &["suite.csv: line 7, column 2 (n)", "\"five\""]);
    verify("m,n,k\n1,2\n", "").exits(2, &["line 2, column 3 (k)", "empty"]);
    verify("m,n,k,input\n1,2,3,f17\n", "").exits(2, &["line 2, column 4 (input)", "choose from bf16, f16"]);
}

#[test]
fn a_number_that_could_mean_two_things_is_not_guessed() {
    verify("m,n,k\n4,096,8,8\n", "").exits(2, &["line 2", "beyond the header's 3 columns"]);
    verify("m;n;k\n4.000;8;8\n", "").exits(2, &["\"4.000\"", "plain digits"]);
    verify("m;n;k;alpha\n4;8;8;1,000\n", "").exits(2, &["\"1,000\""]);
}

#[test]
fn a_misspelt_column_is_refused_and_a_foreign_one_passed_over() {
    verify("m,n,k,bacth\n1,2,3,4\n", "").exits(2, &["line 1, column 4", "did you mean batch?"]);
    verify("m,n,k,m\n1,2,3,4\n", "").exits(2, &["m is named twice"]);
    verify(",m,n,k\n0,1,2,3\n", "").exits(0, &["column 1: it has no heading"]);
    verify("m,n,k,owner\n1,2,3,Ada\n", "").exits(0, &["\"owner\"", "is not read"]);
}

#[test]
fn a_row_that_starts_with_a_hash_is_a_comment_and_every_other_row_runs() {
    let count = |file: &str| verify(file, "").succeeds().stdout.lines().count() - 1;
    assert_eq!(count("group,m,n,k\n#old,64,64,64\nnew,1,2,3\n"), 1);
    assert_eq!(count("group,m,n,k\n\"#1\",1,2,3\na,1,2,3\nTotal,2,4,6\n"), 3);
    verify("1,2,3\nm,n,k\n4,5,6\n", "").exits(2, &["line 1 is a problem", "header on line 2"]);
}

#[test]
fn an_unclosed_quote_is_an_error_and_hides_no_row() {
    let files = [
        ("m,n,k,group\n1,2,3,\"a\n4,5,6,b\n7,8,9,c\n", "line 2"),
        ("m,n,k,remark\n1,2,3,\"a\n4,5,6,b\n7,8,9,\"c\"\n", "line 2"),
        ("m;n;k;group\n1;2;3;\"a\n4;5;6;b\"\n", "line 2"),
        ("m,n,k,group\n1,2,3,a\n4,5,6,\"b", "line 3"),
        ("\"Title\nm,n,k\n1,2,3\n", "line 1"),
    ];
    for (file, line) in files {
        verify(file, "").exits(2, &[line, "a quote opens here"]);
    }
}

#[test]
fn text_in_another_encoding_is_refused_with_its_line() {
    verify(b"group,m,n,k\nGr\xf6\xdfe,1,2,3\n", "").exits(2, &["line 2 is not UTF-8", "save the file as UTF-8"]);
    verify(b"m\0,\0n\0,\0k\0", "").exits(2, &["line 1 is not UTF-8"]);
}

#[test]
fn a_file_without_problems_is_refused() {
    verify("", "").exits(2, &["m, n and k"]);
    verify("m,n,k\n", "").exits(2, &["no problem follows"]);
}

#[test]
fn the_benchmark_suite_is_read_whole_and_an_unknown_group_lists_the_others() {
    verify(include_str!("../../suite.csv"), "--group sqare").exits(2, &["\"sqare\"", "\"sparse\", \"square\""]);
}
