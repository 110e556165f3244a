//! The text of a tuning file: a header with the version, a paragraph for each plan, and a last line that shows that
//! nothing was cut off. A change touches one paragraph, so comments, and plans that this version cannot read, stay.

use std::ops::Range;

use super::key::Key;

const HEADER: &str = "anygemm-tuning";
const VERSION: u64 = 1;
const END: &str = "end";
/// The lines of a paragraph, in order. The last may be missing.
const FIELDS: [&str; 4] = ["device", "problem", "plan", "note"];

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub key: Key,
    /// The plan as text, so that a field from a later version does not invalidate the other entries.
    pub plan: String,
    pub note: String,
}

pub struct Document {
    lines: Vec<String>,
    /// Each entry with the lines that it occupies.
    entries: Vec<(Entry, Range<usize>)>,
    /// The line of the last `end`.
    end: usize,
}

impl Default for Document {
    fn default() -> Self {
        Self { lines: vec![format!("{HEADER} {VERSION}"), String::new(), END.into()], entries: Vec::new(), end: 2 }
    }
}

impl Document {
    /// Parses one file, or several that were concatenated. The error completes a sentence about the file.
    pub fn parse(text: &str) -> Result<Self, String> {
        let lines: Vec<_> = text.lines().map(|line| line.trim_start_matches('\u{feff}').to_owned()).collect();
        let numbered = lines.iter().map(|line| line.trim()).enumerate();
        let mut words = numbered
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
            .map(|(index, line)| (index, line.split_once(char::is_whitespace).unwrap_or((line, ""))))
            .map(|(index, (word, rest))| (index, word, rest.trim()))
            .peekable();
        let (mut entries, mut end) = (Vec::new(), None);
        while words.peek().is_some() {
            let (index, version) = expect(words.next(), HEADER)?;
            match version.parse() {
                Ok(VERSION) => {}
                Ok(newer @ VERSION..) => {
                    return Err(format!(
                        "has version {newer}, but this anygemm reads version {VERSION}: update anygemm"
                    ));
                }
                _ => return Err(damaged(format!("line {} has the version {:?}", index + 1, start_of(version)))),
            }
            while words.peek().is_none_or(|&(_, word, _)| word != END) {
                let (first, device) = expect(words.next(), FIELDS[0])?;
                let ((_, problem), (last, plan)) = (expect(words.next(), FIELDS[1])?, expect(words.next(), FIELDS[2])?);
                let (last, _, note) = words.next_if(|&(_, word, _)| word == FIELDS[3]).unwrap_or((last, "", ""));
                let key = Key { device: device.into(), problem: problem.into() };
                entries.push((Entry { key, plan: plan.into(), note: note.into() }, first..last + 1));
            }
            end = words.next().map(|(index, ..)| index);
        }
        match end {
            Some(end) => Ok(Self { lines, entries, end }),
            None if text.trim().is_empty() => Ok(Self::default()),
            None => Err(damaged(format!("no line starts with {HEADER:?}"))),
        }
    }

    /// The file's entries. Of two with the same key, the later counts.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().map(|(entry, _)| entry)
    }

    /// The text with `entry` in place of the one that has its key, or else after all others.
    pub fn with(mut self, Entry { key, plan, note }: &Entry) -> String {
        let values = [&key.device, &key.problem, plan, note];
        let paragraph = FIELDS.iter().zip(values).map(|(field, value)| format!("{field:<8} {value}"));
        match self.entries.iter().rfind(|(entry, _)| entry.key == *key) {
            Some((_, lines)) => drop(self.lines.splice(lines.clone(), paragraph)),
            None => drop(self.lines.splice(self.end..self.end, paragraph.chain([String::new()]))),
        }
        self.lines.join("\n") + "\n"
    }
}

/// The number and the value of a line that starts with `word`.
fn expect<'a>(line: Option<(usize, &str, &'a str)>, word: &str) -> Result<(usize, &'a str), String> {
    match line {
        Some((index, found, value)) if found == word && !value.is_empty() => Ok((index, value)),
        Some((index, found, _)) => {
            Err(damaged(format!("line {} has {:?} in place of {word:?} and its value", index + 1, start_of(found))))
        }
        None => Err(damaged(format!("it stops before the line {END:?}"))),
    }
}

fn damaged(fault: String) -> String {
    format!("is damaged, as {fault}: mend it, remove it, or name another file")
}

fn start_of(text: &str) -> String {
    text.chars().take(24).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(problem: &str, plan: &str) -> Entry {
        let key = Key { device: "a GPU, 2 units, sm_80".into(), problem: problem.into() };
        Entry { key, plan: plan.into(), note: "quick".into() }
    }

    fn entries(text: &str) -> Vec<Entry> {
        Document::parse(text).unwrap().entries().cloned().collect()
    }

    #[test]
    fn a_new_plan_replaces_its_own_paragraph_and_keeps_all_else() {
        let [one, other, again] = [entry("1", "stages=2"), entry("2", "future=7"), entry("1", "stages=3")];
        let text = Document::parse(&Document::default().with(&one)).unwrap().with(&other);
        let text = text.replacen("device", "# for the decoder\ndevice", 1);
        assert_eq!(Document::parse(&text).unwrap().with(&again), text.replace("stages=2", "stages=3"));
        assert_eq!(entries(&text), [one, other]);
    }

    #[test]
    fn files_may_be_joined_and_saved_on_windows() {
        let both = [entry("1", "stages=2"), entry("2", "stages=3")];
        let texts =
            both.iter().map(|entry| format!("\u{feff}{}", Document::default().with(entry).replace('\n', "\r\n")));
        assert_eq!(entries(&texts.collect::<String>()), both);
    }

    #[test]
    fn a_file_that_is_cut_short_anywhere_is_damaged() {
        let text = Document::default().with(&entry("1", "stages=12"));
        for length in 1..text.trim_end().len() {
            assert!(Document::parse(&text[..length]).is_err_and(|why| why.contains("damaged")), "{length}");
        }
    }

    #[test]
    fn a_newer_version_is_told_from_damage_whatever_follows_it() {
        assert!(Document::parse("anygemm-tuning 2\n{}").is_err_and(|why| why.contains("has version 2")));
        assert!(Document::parse("anygemm-tuning 1\nplan x\nend").is_err_and(|why| why.contains("line 2 has \"plan\"")));
    }
}
