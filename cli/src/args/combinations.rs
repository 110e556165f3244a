//! A plan in which a field may have several values, as in `stages=2|3|4,raster=1|8`.

use std::str::FromStr;

use anygemm::Plan;

/// The most plans of one run.
pub const MAX_PLANS: usize = 2000;

/// Every combination, with the last field varying fastest.
#[derive(Clone)]
pub struct Combinations(pub Vec<Plan>);

impl FromStr for Combinations {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let fields = text.split(',').map(|field| match field.split_once('=') {
            Some((name, values)) => values.split('|').map(|value| format!("{name}={value}")).collect(),
            None => vec![field.to_owned()],
        });
        let fields: Vec<Vec<_>> = fields.collect();
        let count = fields.iter().map(Vec::len).fold(1, usize::saturating_mul);
        if count > MAX_PLANS {
            return Err(format!(
                "the list has {count} combinations, but at most {MAX_PLANS} are timed: list fewer values"
            ));
        }
        // The first combination shows a field that is given twice.
        let first: Vec<_> = fields.iter().map(|choices| choices[0].as_str()).collect();
        first.join(",").parse::<Plan>().map_err(|error| error.to_string())?;
        let combine = |plans: Vec<Plan>, choices: &Vec<String>| {
            let choices: Vec<Plan> = choices.iter().map(|choice| choice.parse()).collect::<anygemm::Result<_>>()?;
            Ok(plans.iter().flat_map(|&plan| choices.iter().map(move |choice| choice.completed_by(plan))).collect())
        };
        fields
            .iter()
            .try_fold(vec![Plan::default()], combine)
            .map(Self)
            .map_err(|error: anygemm::Error| error.to_string())
    }
}
