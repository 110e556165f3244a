//! Splits the bytes of a problem file into rows of cells, each with its line number.

pub const UNCLOSED: &str = "a quote opens here and is not closed: close it, or remove it";

pub struct Row {
    pub line: usize,
    pub cells: Vec<String>,
    /// Whether a quoted cell runs past its line and has no proper end.
    has_open_quote: bool,
}

/// UTF-8, or UTF-16 with a byte-order mark. Every line of the result ends in a line feed.
pub fn decode(bytes: &[u8]) -> Result<String, String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let is_bad = |character| character == '\0' || is_malformed && character == char::REPLACEMENT_CHARACTER;
    match text.lines().position(|line| line.contains(is_bad)) {
        Some(index) => Err(format!("line {} is not {} text: save the file as UTF-8", index + 1, encoding.name())),
        None => Ok(text),
    }
}

/// The rows that are neither blank nor comments.
pub fn records(text: &str, separator: u8) -> Vec<Row> {
    split(&keep_lines(text, |line| if is_comment(line) { "" } else { line }), separator)
}

/// The comments as rows.
pub fn comments(text: &str, separator: u8) -> Vec<Row> {
    // Before a space, the comment mark would be a cell of its own, which the rows below lack.
    let marks: &[char] = if separator == b' ' { &['#', ' '] } else { &[] };
    let is_row = |line: &str| is_comment(line) && line.matches('"').count().is_multiple_of(2);
    split(&keep_lines(text, |line| if is_row(line) { line.trim_start_matches(marks) } else { "" }), separator)
}

fn is_comment(line: &str) -> bool {
    line.trim_start_matches([' ', '\u{feff}']).starts_with('#')
}

/// What `keep` leaves of each line, at the same line numbers.
fn keep_lines(text: &str, keep: impl Fn(&str) -> &str) -> String {
    text.lines().flat_map(|line| [keep(line), "\n"]).collect()
}

fn split(text: &str, separator: u8) -> Vec<Row> {
    let mut reader = csv::ReaderBuilder::new();
    let reader = reader.delimiter(separator).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // The CSV reader cannot fail, since it is flexible and its text is in memory.
    let rows = reader.into_records().map_while(Result::ok).map(|record| {
        // A record's position is that of the empty lines before it.
        let (line, byte) = record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        let line = line + text.as_bytes()[byte..].iter().take_while(|&&byte| byte == b'\n').count();
        // The reader forgives a missing or a stray quote. A cell without either is in the text as RFC 4180 writes it.
        let is_sound = |cell: &str| text[byte..].contains(&format!("\"{}\"", cell.replace('"', "\"\"")));
        let has_open_quote = record.iter().any(|cell| cell.contains('\n') && !is_sound(cell));
        let cells = record.iter().filter(|cell| separator != b' ' || !cell.is_empty());
        Row {
            line,
            cells: cells.map(|cell| cell.trim().trim_start_matches('\u{feff}').into()).collect(),
            has_open_quote,
        }
    });
    rows.filter(|row| !row.is_blank()).collect()
}

impl Row {
    /// Markdown's rules and fences count as blank.
    fn is_blank(&self) -> bool {
        self.cells.iter().all(|cell| cell.chars().all(|mark| "-:=`".contains(mark)))
    }

    pub fn require_closed_quotes(&self) -> Result<(), String> {
        if self.has_open_quote { Err(format!("line {}: {UNCLOSED}", self.line)) } else { Ok(()) }
    }
}
