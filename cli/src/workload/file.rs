//! Reads a problem file as people save it: with any common separator, a title above the header, blank lines and
//! comments. The header is the first line that names m, n and k.

use std::path::Path;

use super::rows::{self, Row, UNCLOSED};
use super::{COLUMNS, Workload, column};
use crate::error::{Result, bad_input};
use crate::output::note;

const SEPARATORS: &[u8] = b",;\t| ";
const REQUIRED: [&str; 3] = ["m", "n", "k"];

pub fn read(path: &Path) -> Result<Vec<Workload>> {
    let name = path.display();
    let bytes = std::fs::read(path).map_err(|error| bad_input!("cannot read {name}: {error}; check the path"))?;
    parse(&bytes).map_err(|why| bad_input!("{name}: {why}"))
}

pub fn parse(bytes: &[u8]) -> Result<Vec<Workload>, String> {
    let text = rows::decode(bytes)?;
    let (header, rows) = find_header(&text)?;
    rows.iter().try_for_each(Row::require_closed_quotes)?;
    let columns = header.columns()?;
    let (above, below): (Vec<_>, Vec<_>) =
        rows.iter().filter(|row| row.headings() != columns).partition(|row| row.line < header.line);
    if let Some(problem) = above.iter().find(|row| row.workload(&columns).is_ok()) {
        let (line, header) = (problem.line, header.line);
        return Err(format!("line {line} is a problem, but lies above the header on line {header}: move it below"));
    }
    if below.is_empty() {
        return Err(format!("no problem follows the header on line {}: add a row", header.line));
    }
    for index in (0..columns.len()).filter(|&index| columns[index].is_empty()) {
        if below.iter().any(|row| row.cells.get(index).is_some_and(|cell| !cell.is_empty())) {
            note!("note: line {}, column {}: it has no heading and is not read", header.line, index + 1);
        }
    }
    below.into_iter().map(|row| row.workload(&columns)).collect()
}

/// The header, and all rows under its separator. A comment is the header only if no other line is, as in the files of
/// `numpy.savetxt`.
fn find_header(text: &str) -> Result<(Row, Vec<Row>), String> {
    let first_among = |rows: fn(&str, u8) -> Vec<Row>| {
        let header = |&separator| Some((rows(text, separator).into_iter().find(Row::is_header)?, separator));
        SEPARATORS.iter().filter_map(header).min_by_key(|(header, _)| header.line)
    };
    let Some((header, separator)) = first_among(rows::records).or_else(|| first_among(rows::comments)) else {
        // An unclosed quote in a title would swallow the header.
        rows::records(text, b',').iter().try_for_each(Row::require_closed_quotes)?;
        return Err("no line names the columns m, n and k: start the file with a header, as in m,n,k".into());
    };
    Ok((header, rows::records(text, separator)))
}

impl Row {
    fn headings(&self) -> Vec<String> {
        self.cells.iter().map(|cell| column(cell.trim_start_matches('#'))).collect()
    }

    fn is_header(&self) -> bool {
        let headings = self.headings();
        REQUIRED.iter().all(|name| headings.iter().any(|heading| heading == name))
    }

    /// The column of each cell. A misspelt one must not silently fall back to its default, so unknown ones are refused
    /// if they resemble a known one, and otherwise passed over with a note.
    fn columns(&self) -> Result<Vec<String>, String> {
        let headings = self.headings();
        for (index, heading) in headings.iter().enumerate().filter(|(_, heading)| !heading.is_empty()) {
            let place = format!("line {}, column {}", self.line, index + 1);
            let absent = COLUMNS.iter().filter(|known| !headings.iter().any(|heading| heading == *known));
            let likeness = |known: &str| strsim::jaro_winkler(known, heading);
            if COLUMNS.contains(&heading.as_str()) {
                if headings[..index].contains(heading) {
                    return Err(format!("{place}: {heading} is named twice: keep one"));
                }
            } else if let Some(near) =
                absent.filter(|known| likeness(known) > 0.85).max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
            {
                return Err(format!("{place}: there is no column {heading:?}: did you mean {near}?"));
            } else {
                note!("note: {place}: {heading:?} is not a column of a problem file and is not read");
            }
        }
        Ok(headings)
    }

    fn workload(&self, columns: &[String]) -> Result<Workload, String> {
        let line = self.line;
        if let Some(extra) = self.cells.iter().skip(columns.len()).find(|cell| !cell.is_empty()) {
            return Err(format!(
                "line {line}: {extra:?} lies beyond the header's {} columns: remove it, or quote the cell that holds a \
                 separator",
                columns.len()
            ));
        }
        let mut workload = Workload::default();
        for (index, column) in columns.iter().enumerate().filter(|(_, column)| COLUMNS.contains(&column.as_str())) {
            let read = match self.cells.get(index).filter(|cell| !cell.is_empty()) {
                Some(cell) if cell.contains('\n') => Err(UNCLOSED.into()),
                Some(cell) => workload.set(column, cell),
                None if REQUIRED.contains(&column.as_str()) => {
                    Err("the cell is empty: every row needs m, n and k".into())
                }
                None => Ok(()),
            };
            read.map_err(|why| format!("line {line}, column {} ({column}): {why}", index + 1))?;
        }
        Ok(workload)
    }
}
