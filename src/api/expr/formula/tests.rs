//! What formulas compute, and how their mistakes are shown.

use super::*;
use crate::api::device::Device;
use crate::api::gemm::Gemm;

/// The formula's values where `acc` is [[1, −2, 3, 4], [2, −4, 6, 8]] and every name is 10.
#[track_caller]
fn values(text: &str) -> Vec<f32> {
    let (formula, device) = (text.parse::<Formula>().unwrap(), Device::cpu());
    let (a, b) =
        (device.upload(&[1.0f32, 2.0], [2, 1]).unwrap(), device.upload(&[1.0f32, -2.0, 3.0, 4.0], [1, 4]).unwrap());
    let gemm = Gemm::new(&a, &b).epilogue(|acc| formula.build(acc, |_| Some(10.0.into())));
    gemm.compute::<f32>().unwrap().to_vec().unwrap()
}

/// The message, the quoted line and the carets.
#[track_caller]
fn mistake(text: &str) -> [String; 3] {
    let error = text.parse::<Formula>().and_then(|formula| formula.build(Expr::acc(), |_| None)).unwrap_err();
    error.to_string().lines().map(String::from).collect::<Vec<_>>().try_into().unwrap()
}

#[track_caller]
fn points_at(text: &str, fault: &str, message: &str) {
    let [said, line, carets] = mistake(text);
    let marked: String = line.chars().zip(carets.chars()).filter(|&(_, mark)| mark == '^').map(|pair| pair.0).collect();
    assert!(marked == fault && said.contains(message) && line.len() < 100, "{said}\n{line}\n{carets}");
}

#[test]
fn operators_bind_as_in_arithmetic() {
    assert_eq!(values("1 + 2 * acc - 8 / 4 / 2")[..2], [2.0, -4.0]);
    assert_eq!(values("x - 3 - -acc * (+1 + .5e1)")[..2], [13.0, -5.0]);
    assert_eq!(values("acc - 1e+1 + 25E-1 < 2 * -3")[..4], [1.0, 1.0, 0.0, 0.0]);
}

#[test]
fn comparisons_give_ones_and_zeros_and_where_chooses_by_them() {
    let truths = [
        ("<", [1, 0, 0]),
        ("<=", [1, 1, 0]),
        (">", [0, 0, 1]),
        (">=", [0, 1, 1]),
        ("==", [0, 1, 0]),
        ("!=", [1, 0, 1]),
    ];
    for (symbol, truth) in truths {
        assert_eq!(values(&format!("acc{symbol}3"))[1..4], truth.map(|bit: u8| f32::from(bit)), "{symbol}");
    }
    assert_eq!(values("where(acc > 0, acc, -inf)")[..2], [1.0, f32::NEG_INFINITY]);
}

#[test]
fn the_public_functions_have_names_and_the_private_ones_none() {
    assert_eq!(values("clamp(mul_add(abs(acc), 2, 1), 4, 8)")[..4], [4.0, 5.0, 7.0, 8.0]);
    assert_eq!(values("max(acc, 2) + max(acc)")[..4], [10.0, 10.0, 11.0, 12.0]);
    points_at("at_least_one(acc)", "at_least_one", "there is no function");
}

#[test]
fn reductions_and_pairs_run_along_the_axes_that_they_name() {
    let expected: [(&str, &[f32]); 12] = [
        ("row_sum(acc)", &[6.0, 12.0]),
        ("row_max(-acc)", &[2.0, 4.0]),
        ("row_abs_max(-acc)", &[4.0, 8.0]),
        ("column_sum(acc)", &[3.0, -6.0, 9.0, 12.0]),
        ("column_max(acc)", &[2.0, -2.0, 6.0, 8.0]),
        ("column_abs_max(acc)", &[2.0, 4.0, 6.0, 8.0]),
        ("sum(acc) + matrix_sum(acc)", &[36.0]),
        ("max(-acc) + matrix_max(-acc)", &[8.0]),
        ("abs_max(-acc) + matrix_abs_max(-acc)", &[16.0]),
        ("left_half(acc) - right_half(acc)", &[-2.0, -6.0, -4.0, -12.0]),
        ("even_columns(acc) - odd_columns(acc)", &[3.0, -1.0, 6.0, -2.0]),
        ("softmax(acc * 1000)", &[0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0]),
    ];
    expected.iter().for_each(|(text, expected)| assert_eq!(values(text), *expected, "{text}"));
    for (gate, activation) in [("swiglu", "silu"), ("geglu", "gelu")] {
        assert_eq!(values(&format!("{gate}(acc)")), values(&format!("{activation}(left_half(acc)) * right_half(acc)")));
        let spelled_out = format!("{activation}(even_columns(acc)) * odd_columns(acc)");
        assert_eq!(values(&format!("{gate}_interleaved(acc)")), values(&spelled_out));
    }
    assert_eq!(values("log_softmax(acc * 1000) + logsumexp(acc * 1000)"), values("acc * 1000"));
}

#[test]
fn a_cast_takes_a_type_and_a_rounding() {
    assert_eq!(values("cast(acc * 257, bf16)")[..2], [256.0, -512.0]);
    assert_eq!(values("cast(acc * 257, bf16, up)")[..2], [258.0, -512.0]);
    assert_eq!(values("cast(acc * 257, bf16, down) + up")[..2], [266.0, -506.0]);
    assert_eq!(values("saturating_cast(acc * 1e9, f16)")[..2], [65504.0, -65504.0]);
}

#[test]
fn what_is_written_twice_counts_once() {
    let text = vec!["relu(acc * 0.5 + bias) * scale"; 100].join(" + ");
    assert_eq!(text.parse::<Formula>().unwrap().names().collect::<Vec<_>>(), ["bias", "scale"]);
    assert_eq!(values(&text)[0], 10_500.0);
}

#[test]
fn a_mistake_is_quoted_with_a_caret_under_it() {
    let shown =
        ["column 5 of the formula: there is no function gleu: did you mean gelu?", "  1 + gleu(acc)", "      ^^^^"];
    assert_eq!(mistake("1 + gleu(acc)"), shown);
    assert_eq!(mistake("acc +\n")[1..], ["  acc +", "       ^"]);
    points_at("", "", "found the end");
    points_at("acc + * 2", "*", "expected acc, a number");
    points_at("acc bias", "bias", "expected an operator");
    points_at("relu((acc)", "(", "column 5 of the formula: this ( is never closed");
    points_at("relu(acc))", ")", "closes nothing");
    points_at("clamp(acc, 1)", "clamp", "2 arguments: write clamp(x, low, high)");
    points_at("max()", "max", "max(x, other) or max(x)");
    points_at("relu + 1", "relu", "is a function");
    points_at("frobnicate(acc)", "frobnicate", "choose from abs, ");
    points_at("2 * ACC", "ACC", "has no value: did you mean acc?");
    points_at("2acc", "2acc", "not a number");
    points_at("acc * 1e309", "1e309", "too large");
    points_at("acc * 1e-400", "1e-400", "too small");
    points_at("acc ** 2", "**", "x * x");
    points_at("0 < acc < 1", "<", "column 9 of the formula: comparisons do not chain");
    points_at("cast(acc)", ")", "a type");
    points_at("cast(acc, f16, near)", "near", "nearest_even");
}

#[test]
fn the_caret_is_right_after_tabs_lines_wide_spaces_and_long_text() {
    points_at("acc\t+\u{3000}\u{a0}?", "?", "column 8");
    points_at("acc +\r\n\t1 +\n  oops(acc) +\n 2", "oops", "line 3, column 3");
    points_at("acc − 偏置", "−", "write -");
    points_at("acc + 偏置", "偏", "ASCII");
    points_at("acc \u{1b}[2J", "\u{fffd}", "expected an operator");
    points_at(&format!("{0} + $ + {0}", vec!["acc"; 100].join(" + ")), "$", "column 601");
}

#[test]
fn text_past_a_limit_is_refused_without_deep_recursion() {
    let nested = |open: &str, close: &str, depth| format!("{}acc{}", open.repeat(depth), close.repeat(depth));
    for (open, close) in [("(", ")"), ("abs(", ")"), ("-", ""), ("+", "")] {
        assert_eq!(values(&nested(open, close, Formula::MAX_NESTING))[0], 1.0);
        for depth in [Formula::MAX_NESTING + 1, 1_000_000] {
            points_at(&nested(open, close, depth), &open[open.len() - 1..], "more than 64 deep");
        }
    }
    points_at(&nested("acc+", "", 1_000_000), "+", "more than 256 operations");
    points_at(&nested(" ", "", Formula::MAX_LENGTH), "acc", "longer than 16384 bytes");
    assert!(mistake(&"a".repeat(1_000_000)).concat().len() < 200);
}
