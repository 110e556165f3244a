//! `anygemm profile`: times one problem's best plans, or combinations of values, and ranks them against the default.

use std::collections::HashSet;

use anygemm::Plan;

use crate::args::Profile;
use crate::error::{Error, Result, bad_input};
use crate::output::{Cell, Format, Table, note};
use crate::timing::{Contest, Measurement, figures};

const BEST_PLANS: u16 = 200;

pub fn run(args: &Profile) -> Result<()> {
    let asked = args.plan.as_ref().map_or_else(|| vec![Plan::default()], |combinations| combinations.0.clone());
    let each = match (asked.len(), args.top) {
        (1, top) => top.unwrap_or(BEST_PLANS).into(),
        (_, None) => 1,
        (count, Some(top)) => {
            return Err(bad_input!("--top {top} goes with one plan, but --plan has {count} plans: keep one"));
        }
    };
    let mut contest = Contest::new(&args.study)?;
    let default = contest.plans(Plan::default(), 1)?[0];
    let (mut plans, mut refused) = (vec![default], Vec::new());
    for &plan in &asked {
        match contest.plans(plan, each) {
            Ok(complete) => plans.extend(complete),
            Err(error) => refused.push((plan, Err(error))),
        }
    }
    if let ([_], Some((_, Err(error)))) = (&*plans, refused.first()) {
        return Err(error.clone());
    }
    let mut seen = HashSet::new();
    plans.retain(|&plan| seen.insert(plan));

    let results = contest.run(&plans);
    let baseline = results.each[0].clone().and_then(Result::ok).map(|default| default.seconds);
    let mut rows: Vec<_> =
        plans.into_iter().zip(results.each).filter_map(|(plan, result)| Some((plan, result?))).collect();
    let seconds = |result: &Result<Measurement>| result.as_ref().map_or(f64::INFINITY, |timed| timed.seconds.value);
    rows.sort_by(|(_, one), (_, other)| seconds(one).total_cmp(&seconds(other)));
    rows.extend(refused);

    let format = args.study.format;
    let cells = rows.iter().enumerate().map(|(index, (plan, result))| {
        let (timed, is_default) = (result.as_ref().ok(), *plan == default);
        let gain = timed.zip(baseline).filter(|_| !is_default).map(|(timed, baseline)| baseline.over(timed.seconds));
        let mut cells = vec![
            ("rank", timed.map_or(Cell::Empty, |_| Cell::count(index + 1))),
            ("mark", if is_default { Cell::text("default") } else { Cell::Empty }),
        ];
        cells.extend(figures(contest.case(), timed, gain));
        cells.push(("changes", Cell::text(plan.changed_from(default))));
        cells.extend((format != Format::Table).then(|| ("plan", Cell::text(plan))));
        cells.push(("note", result.as_ref().err().map(Error::verdict).map_or(Cell::Empty, Cell::Text)));
        cells
    });
    note!("gains and changes are from the default plan, {default}");
    Table::print_named(format, &cells.collect::<Vec<_>>())?;
    results.verdict
}
