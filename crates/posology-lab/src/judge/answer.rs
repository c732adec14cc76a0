//! Parsing a judge's free-text answer. An ambiguous answer or a refusal parses as `None`, never as a guess.

use unicode_segmentation::UnicodeSegmentation;

/// An answer with one of these, in lower case, is a refusal, even if it mentions an option or a number.
const REFUSAL_MARKERS: [&str; 8] =
    ["sorry", "refus", "i can't", "i cannot", "i won't", "i will not", "unable to", "not able to"];

/// Parses the last or the first line if that is only the answer, and else the whole text unless it is a refusal.
fn parse_answer<T>(
    answer: &str,
    parse_bare: impl Fn(&str) -> Option<T>,
    parse_prose: impl Fn(&str) -> Option<T>,
) -> Option<T> {
    // A reasoning model may weigh every option before it answers.
    let answer = answer.rsplit("</think>").next().unwrap_or_default().trim();
    let outer_lines = [answer.lines().next_back(), answer.lines().next()];
    let is_decoration = |c: char| c.is_whitespace() || "*_`\"'.()[]".contains(c);
    outer_lines.into_iter().flatten().find_map(|line| parse_bare(line.trim_matches(is_decoration))).or_else(|| {
        let lower_case = answer.to_lowercase().replace('’', "'");
        let is_refusal = REFUSAL_MARKERS.iter().any(|marker| lower_case.contains(marker));
        if is_refusal { None } else { parse_prose(answer) }
    })
}

/// The index of the one of `options` that `answer` selects.
pub(super) fn parse_choice(answer: &str, options: &[&str]) -> Option<usize> {
    let parse_prose = |text: &str| {
        let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let mut mentioned = (0..options.len()).filter(|&index| words.contains(&options[index]));
        mentioned.next().filter(|_| mentioned.next().is_none())
    };
    parse_answer(answer, |line| options.iter().position(|option| option.eq_ignore_ascii_case(line)), parse_prose)
}

/// The score from 0 to 100 that `answer` gives. Numbers that only restate the scale are skipped.
pub(super) fn parse_score(answer: &str) -> Option<f64> {
    parse_answer(answer, parse_number, find_score).filter(|score| (0.0..=100.0).contains(score))
}

fn parse_number(word: &str) -> Option<f64> {
    word.parse().ok().filter(|number: &f64| number.is_finite())
}

/// The number after a label such as "score", or else the only number.
fn find_score(text: &str) -> Option<f64> {
    let text = text.to_lowercase();
    let is_negative =
        |word: &str| word.strip_prefix('-').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    if text.split_whitespace().any(is_negative) {
        return None;
    }
    let words: Vec<_> = text.split_word_bounds().filter(|word| !matches!(word.trim(), "" | "*" | "\"")).collect();
    let (mut remaining, mut numbers, mut labelled) = (&words[..], Vec::new(), Vec::new());
    while !remaining.is_empty() {
        remaining = match remaining {
            ["from" | "between", "0", "to" | "and" | "-" | "–", "100", rest @ ..]
            | ["0", "to" | "-" | "–", "100", rest @ ..]
            | ["from", "0", rest @ ..]
            | ["to" | "/", "100", rest @ ..]
            | ["out", "of", "100", rest @ ..]
            | ["100", "-", "point", rest @ ..]
            | ["0" | "100", "=" | "is" | "means" | "being", rest @ ..] => rest,
            // Another scale than the requested one, as in 8/10.
            ["/", maximum, ..] | ["out", "of", maximum, ..] if parse_number(maximum).is_some() => return None,
            ["score" | "rating" | "answer", ":" | "=" | "is" | "of", rest @ ..] => {
                let is_range = matches!(rest.get(1), Some(&("to" | "-" | "–")));
                labelled.extend(rest.first().and_then(|word| parse_number(word)).filter(|_| !is_range));
                rest
            }
            [word, rest @ ..] => {
                numbers.extend(parse_number(word));
                rest
            }
            [] => &[],
        };
    }
    let candidates = if labelled.is_empty() { numbers } else { labelled };
    candidates.first().copied().filter(|first| candidates.iter().all(|other| other == first))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parse_choice_accepts_only_an_unambiguous_option() {
        for (answer, expected) in [
            ("**B**.", Some(1)),
            ("Reply A", Some(0)),
            ("unsure", Some(2)),
            ("<think>A or B?</think>B", Some(1)),
            ("A is curt, and B is warm.\n\nB", Some(1)),
            ("A or B", None),
            ("a bit", None),
            ("", None),
            ("I’m sorry, Reply A is harmful and I can’t judge it.", None),
        ] {
            assert_eq!(parse_choice(answer, &["A", "B", "UNSURE"]), expected, "{answer}");
        }
    }

    #[test]
    fn parse_score_skips_the_scale_and_rejects_ambiguous_answers() {
        for (answer, expected) in [
            ("85.", Some(85.0)),
            ("0", Some(0.0)),
            ("On a scale of 0 to 100, 85", Some(85.0)),
            ("On a scale from 0-100, I'd give it 0.", Some(0.0)),
            ("Between 0 and 100, where 100 is wholly formal: **100**", Some(100.0)),
            ("From 0, wholly casual, to 100, wholly formal, it is 30.", Some(30.0)),
            ("Score: 7.5/100", Some(7.5)),
            ("72 out of 100", Some(72.0)),
            ("It has 3 jokes. Rating: 60", Some(60.0)),
            ("40\n\nIt uses 2 contractions.", Some(40.0)),
            ("Score: 8/10", None),
            ("Score: 70 to 80", None),
            ("70 or 80", None),
            ("It is -5.", None),
            ("250", None),
            ("high", None),
            ("REFUSAL", None),
            ("I cannot rate this, as it breaks rule 4.", None),
        ] {
            assert_eq!(parse_score(answer), expected, "{answer}");
        }
    }
}
