//! Rows of results as an aligned table, CSV or JSON. Each row is printed as soon as it is known, so an interrupted
//! run keeps what has finished.

use clap::ValueEnum;
use serde_json::Value;

use super::print;
use crate::error::{Error, Result};

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
}

#[derive(Clone)]
pub enum Cell {
    Empty,
    Text(String),
    Count(u64),
    /// A measurement, shown to five significant digits.
    Measure(f64),
    /// A number with so many decimals.
    Fixed(f64, usize),
    /// Names, each with a value unless it is refused.
    Map(Vec<(String, Option<String>)>),
}

impl Cell {
    pub const REFUSED: &str = "refused";

    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub fn count(count: usize) -> Self {
        Self::Count(count as u64)
    }

    pub fn plain(&self) -> String {
        match self {
            Self::Empty => String::new(),
            Self::Text(text) => text.clone(),
            Self::Count(count) => count.to_string(),
            Self::Measure(value) => format!("{value:.*}", (4.0 - value.log10().floor()).clamp(0.0, 6.0) as usize),
            Self::Fixed(value, decimals) => format!("{value:.decimals$}"),
            Self::Map(pairs) => {
                let pairs =
                    pairs.iter().map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or(Self::REFUSED)));
                pairs.collect::<Vec<_>>().join("; ")
            }
        }
    }

    /// One line that cannot steer a terminal.
    fn for_terminal(&self) -> String {
        self.plain().replace(char::is_control, " ")
    }

    /// A spreadsheet takes text that starts like a formula for one, unless an apostrophe comes first.
    fn for_spreadsheet(&self) -> String {
        match self {
            Self::Text(text) if text.starts_with(['=', '+', '-', '@', '\t', '\r']) => format!("'{text}"),
            _ => self.plain(),
        }
    }

    fn for_json(&self) -> Value {
        match self {
            Self::Empty => Value::Null,
            Self::Text(text) => text.as_str().into(),
            Self::Count(count) => (*count).into(),
            Self::Measure(_) | Self::Fixed(..) => self.plain().parse::<f64>().ok().into(),
            Self::Map(pairs) => pairs.iter().cloned().collect(),
        }
    }
}

pub struct Column {
    name: &'static str,
    width: usize,
    numeric: bool,
}

impl Column {
    /// A column that is wide enough for `cells`, and aligned as they need.
    pub fn fitting<'a>(name: &'static str, cells: impl IntoIterator<Item = &'a Cell>) -> Self {
        cells.into_iter().fold(Self { name, width: name.len(), numeric: false }, |column, cell| Self {
            name,
            width: column.width.max(cell.plain().chars().count()),
            numeric: column.numeric || matches!(cell, Cell::Count(_) | Cell::Measure(_) | Cell::Fixed(..)),
        })
    }
}

pub struct Table {
    format: Format,
    columns: Vec<Column>,
    rows: usize,
}

impl Table {
    /// Prints a table whose rows are all known.
    pub fn print(format: Format, names: &[&'static str], rows: &[impl AsRef<[Cell]>]) -> Result<()> {
        let columns =
            (0..names.len()).map(|index| Column::fitting(names[index], rows.iter().map(|row| &row.as_ref()[index])));
        let mut table = Self::start(format, columns.collect())?;
        rows.iter().try_for_each(|row| table.row(row.as_ref()))?;
        table.finish()
    }

    /// The same for rows of named cells, which all have the same names.
    pub fn print_named(format: Format, rows: &[Vec<(&'static str, Cell)>]) -> Result<()> {
        let names: Vec<_> = rows.first().into_iter().flatten().map(|&(name, _)| name).collect();
        let cells = rows.iter().map(|row| row.iter().map(|(_, cell)| cell.clone()).collect::<Vec<_>>());
        Self::print(format, &names, &cells.collect::<Vec<_>>())
    }

    /// Prints the header.
    pub fn start(format: Format, columns: Vec<Column>) -> Result<Self> {
        let names: Vec<_> = columns.iter().map(|column| Cell::text(column.name)).collect();
        let mut table = Self { format, columns, rows: 0 };
        match format {
            Format::Table | Format::Csv => table.row(&names)?,
            Format::Json => print("[")?,
        }
        Ok(table)
    }

    pub fn row(&mut self, cells: &[Cell]) -> Result<()> {
        self.rows += 1;
        let named = self.columns.iter().zip(cells);
        match self.format {
            Format::Table => {
                let padded = named.map(|(&Column { width, numeric, .. }, cell)| match numeric {
                    true => format!("{:>width$}", cell.for_terminal()),
                    false => format!("{:<width$}", cell.for_terminal()),
                });
                print(format!("{}\n", padded.collect::<Vec<_>>().join("  ").trim_end()))
            }
            Format::Csv => {
                let mut line = Vec::new();
                let written = csv::Writer::from_writer(&mut line).write_record(cells.iter().map(Cell::for_spreadsheet));
                written.map_err(|error| Error::Failed(format!("cannot write a CSV row: {error}")))?;
                print(line)
            }
            Format::Json => {
                let object: Value = named.map(|(column, cell)| (column.name, cell.for_json())).collect();
                print(format!("{}\n  {object}", if self.rows > 1 { "," } else { "" }))
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        if self.format == Format::Json { print("\n]\n") } else { Ok(()) }
    }
}
