//! The values of flags that have a syntax of their own.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::str::FromStr;

use anygemm::{Formula, Plan};

/// One `--with NAME=FILE`: a name in a formula, and the file that it stands for.
#[derive(Clone)]
pub struct Binding {
    pub name: String,
    pub file: PathBuf,
}

impl FromStr for Binding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.split_once('=').filter(|(_, file)| !file.is_empty());
        let (name, file) = parts.ok_or("write NAME=FILE, as in bias=bias.npy")?;
        Formula::check_name(name.trim()).map_err(|error| error.to_string())?;
        Ok(Self { name: name.trim().into(), file: file.into() })
    }
}

/// The numbers of cases, as `--case` takes them.
#[derive(Clone)]
pub struct Numbers(pub RangeInclusive<usize>);

impl FromStr for Numbers {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let last = if last.trim().is_empty() { Ok(usize::MAX) } else { last.trim().parse() };
        let range = first.trim().parse().ok().zip(last.ok()).map(|(first, last)| Self(first..=last));
        range.ok_or_else(|| "write a number, a range such as 20-29, or a start such as 400-".into())
    }
}

/// The most plans of one run.
pub const MAX_PLANS: usize = 2000;

/// Every plan of a text such as `stages=2|3|4,raster=1|8`, with the last field varying fastest.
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
