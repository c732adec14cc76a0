//! A voice's file: its name on the first line, then `bias<TAB>string` lines.

use std::path::Path;

use super::{Entry, Voice};
use crate::Result;
use crate::error::InFile;
use crate::text_file::{at, read_composed};

const MAX_ENTRIES: usize = 1024;
const MAX_BIAS: f32 = 100.0;

impl Voice {
    pub fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_composed(path)?).in_file(path)
    }

    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let mut lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
        let (number, first) = lines.next().ok_or("it is empty")?;
        let name = unquoted(first.trim())
            .parse()
            .map_err(|error| at(number, format_args!("this line must name the voice: {error}")))?;
        let mut entries: Vec<Entry> = Vec::new();
        for (number, line) in lines {
            let entry = entry(line).map_err(|cause| at(number, cause))?;
            if entries.iter().any(|other| other.string == entry.string) {
                return Err(at(number, format_args!("{:?} is given twice", entry.string)));
            } else if entries.len() == MAX_ENTRIES {
                return Err(format!("a voice may have up to {MAX_ENTRIES} strings"));
            }
            entries.push(entry);
        }
        if entries.is_empty() { Err("it has a name, and no strings".into()) } else { Ok(Self { name, entries }) }
    }
}

fn entry(line: &str) -> Result<Entry, String> {
    let (bias, string) = line.trim_start().split_once('\t').ok_or("a line is a bias, a tab and a string")?;
    // Word processors turn a hyphen into a minus sign.
    let number = unquoted(bias.trim()).replace('−', "-").parse().ok().filter(|bias: &f32| bias.abs() <= MAX_BIAS);
    let bias = number
        .ok_or_else(|| format!("the bias {bias:?} is not a number from -{MAX_BIAS} to {MAX_BIAS}, such as -1.5"))?;
    // A space before a word is part of its token, and one after it never is.
    let string = if string.trim().is_empty() { string.trim_end_matches('\t') } else { string.trim_end() };
    match unquoted(string).replace("\\n", "\n").replace("\\t", "\t") {
        _ if string.contains('\t') => Err("this line has more than two columns".into()),
        string if string.is_empty() => Err("the string is empty".into()),
        string => Ok(Entry { string, bias }),
    }
}

/// Spreadsheets put quotes around some cells.
fn unquoted(cell: &str) -> String {
    let inner = cell.strip_prefix('"').and_then(|cell| cell.strip_suffix('"')).filter(|inner| !inner.is_empty());
    inner.map_or_else(|| cell.into(), |inner| inner.replace("\"\"", "\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_string_keeps_the_space_before_it() {
        let voice = Voice::parse("\nterse\t\n-2\t very \n\n+1.5\t\" \"\"\"\n−1\t\\n\t\n").unwrap();
        let entries: Vec<_> = voice.entries.iter().map(|entry| (entry.bias, entry.string.as_str())).collect();
        assert_eq!((voice.name.as_str(), entries), ("terse", vec![(-2.0, " very"), (1.5, " \""), (-1.0, "\n")]));
    }

    #[test]
    fn a_bad_file_names_its_line_and_its_fault() {
        for (text, cause) in [
            ("-2\t very\n", "line 1: this line must name the voice"),
            ("v\n-2 very\n", "line 2: a line is a bias, a tab and a string"),
            ("v\n1,5\ta\n", "line 2: the bias \"1,5\" is not a number"),
            ("v\nnan\ta\n", "is not a number"),
            ("v\n1\ta\n2\ta\n", "line 3: \"a\" is given twice"),
            ("v\n", "no strings"),
        ] {
            let message = Voice::parse(text).unwrap_err();
            assert!(message.contains(cause), "{message}");
        }
    }
}
