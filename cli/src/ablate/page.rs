//! The report: one HTML page that needs no other file and runs no script.

use super::charts::{self, escape, short};
use super::{Ablation, Row};

pub fn page(ablation: &Ablation) -> String {
    let (title, method, style) = (escape(&ablation.title), escape(&ablation.method), include_str!("page.css"));
    let (summary, roofline) = (summary(ablation).unwrap_or_default(), roofline(ablation).unwrap_or_default());
    let ladder = charts::ladder(ablation) + &details(ablation, &ablation.ladder);
    let removals = charts::removals(ablation) + &details(ablation, &ablation.removals);
    let version = env!("CARGO_PKG_VERSION");
    format!(
        r#"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Ablation of {title}</title>
<style>
{style}</style>
</head>
<body>
<h1>What each optimisation is worth</h1>
<p>{title}. {summary}</p>
<p class="faint">anygemm {version} checked each kernel's result, and timed it on {method}. Another run should agree within
the ± noise, which the whiskers show. A bar is blue if its optimisation helps, orange if it hurts, and grey if the gain
lies within its noise. Conflicts are predicted shared-memory wavefronts over the fewest possible, so 1 means none.</p>
<h2>The ladder</h2>
<p>Each rung adds one optimisation to the rung before, and its gain is over that rung. The order decides the credit: an
optimisation gains little until what it relieves is the limit.</p>
{ladder}<h2>Each optimisation removed</h2>
<p>The best plan without one optimisation. Its gain is what putting it back would bring.</p>
{removals}{roofline}</body>
</html>
"#
    )
}

fn summary(ablation: &Ablation) -> Option<String> {
    let (naive, best) = (ablation.ladder.first()?.seconds()?.value, ablation.ladder.last()?.seconds()?.value);
    let [us, tflops, gain] = [best * 1e6, ablation.case.flops() / best / 1e12, naive / best].map(short);
    Some(format!(
        "The best plan takes <b>{us} µs</b>, at {tflops} {}: {gain}× the naive kernel's speed.",
        ablation.unit()
    ))
}

fn roofline(ablation: &Ablation) -> Option<String> {
    let (chart, best) =
        (charts::roofline(ablation)?, ablation.ladder.iter().rev().find_map(|row| row.measured.as_ref())?);
    let [intensity, gbps] =
        [ablation.case.flops() / ablation.case.traffic(), best.explanation.bandwidth / 1e9].map(short);
    Some(format!(
        "<h2>Roofline</h2>\n<p>The problem has {intensity} operations for each byte of its operands, so all rungs lie on one \
         vertical line. The slope is memory at {gbps} GB/s, and the flat roofs are the instructions at the top clock. These \
         are the planner's figures and not measurements; outside CUDA they are those of a typical card.</p>\n{chart}"
    ))
}

/// A view's figures as a table, and then each row in words.
fn details(ablation: &Ablation, rows: &[Row]) -> String {
    let cells: Vec<_> = rows.iter().map(|row| row.cells(&ablation.case)).collect();
    let headings: String = cells[0].iter().map(|(name, _)| format!("<th>{}</th>", heading(name, ablation))).collect();
    let lines = cells.iter().map(|cells| {
        let figures: String = cells[1..].iter().map(|(_, cell)| format!("<td>{}</td>", escape(cell.plain()))).collect();
        format!("<tr><th scope=\"row\">{}</th>{figures}</tr>\n", escape(cells[0].1.plain()))
    });
    let words = rows.iter().map(|Row { variant, note, .. }| {
        let [name, about] = [variant.optimisation.name, variant.optimisation.about].map(escape);
        let note = note.as_ref().map(|note| format!("<dd class=\"note\">{}</dd>", escape(note))).unwrap_or_default();
        let command = variant.plan.as_ref().map(|plan| {
            let command = escape(format!("{} --plan {plan}", ablation.command));
            format!("<dd><details><summary>Command</summary><code>{command}</code></details></dd>")
        });
        format!(
            "<dt>{name} <code>{}</code></dt><dd>{about}</dd>{note}{}\n",
            escape(variant.changes),
            command.unwrap_or_default()
        )
    });
    format!(
        "<div class=\"scroll\" tabindex=\"0\"><table>\n<thead><tr>{headings}</tr></thead>\n<tbody>\n{}</tbody></table></div>\n<dl>\n{}</dl>\n",
        lines.collect::<String>(),
        words.collect::<String>()
    )
}

fn heading(column: &str, ablation: &Ablation) -> String {
    match column {
        "us" => "µs".into(),
        "gbps" => "GB/s".into(),
        "registers_by" => "by".into(),
        _ if column.ends_with("tflops") => ablation.unit().into(),
        _ if column.ends_with("noise") => "±".into(),
        _ => column.replace('_', " "),
    }
}
