//! Why a policy is refused, and where in its text.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use crate::{MAX_TEXT_LEN, Printable};

/// A fault in a policy, worded for its author.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    help: Option<String>,
    place: Place,
}

#[derive(Clone, Debug)]
enum Place {
    /// The keys, and then perhaps an array item, that lead to the fault.
    Keys(Vec<String>),
    Text {
        text: String,
        span: Range<usize>,
    },
}

/// The candidate that `wrong` most likely is a slip for.
pub fn suggest<'a>(wrong: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let wrong = wrong.to_lowercase();
    candidates
        .into_iter()
        .filter(|candidate| wrong.len().max(candidate.len()) <= 128)
        .map(|candidate| (strsim::osa_distance(&wrong, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= wrong.len().div_ceil(3))
        .min()
        .map(|(_, candidate)| candidate)
}

impl Error {
    /// What to do about it.
    pub fn help(&self) -> Option<&str> {
        self.help.as_deref()
    }

    /// The policy's text and the bytes of it that are at fault.
    pub fn excerpt(&self) -> Option<(&str, Range<usize>)> {
        match &self.place {
            Place::Text { text, span } => Some((text, span.clone())),
            Place::Keys(_) => None,
        }
    }

    /// The line that is at fault, counted from 1.
    pub fn line(&self) -> Option<usize> {
        let (text, span) = self.excerpt()?;
        Some(text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1)
    }

    pub(crate) fn at(keys: &[&str], message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: Some(help.into()),
            place: Place::Keys(keys.iter().map(|key| key.to_string()).collect()),
        }
    }

    pub(crate) fn too_long(len: usize) -> Self {
        Self::at(
            &[],
            format!("the policy has {len} bytes, and the limit is {MAX_TEXT_LEN}"),
            "check that this is the policy file, and grant directories instead of single files",
        )
    }

    pub(crate) fn syntax(error: &toml::de::Error, text: &str) -> Self {
        let (message, help) = reword(error.message());
        let place = match error.span() {
            Some(span) => Place::Text { text: text.into(), span },
            None => Place::Keys(Vec::new()),
        };
        Self { message: Printable(&message).to_string(), help, place }
    }

    /// Turns the keys that a rule named into a place in `text`.
    pub(crate) fn locate(mut self, text: &str) -> Self {
        if let Place::Keys(keys) = &self.place
            && let Ok(table) = DeTable::parse(text)
            && let Some(span) = span_of(&DeValue::Table(table.into_inner()), keys)
        {
            self.place = Place::Text { text: text.into(), span };
        }
        self
    }
}

/// The span of the deepest of `keys` that the text has.
fn span_of(value: &DeValue<'_>, keys: &[String]) -> Option<Range<usize>> {
    let (wanted, rest) = keys.split_first()?;
    match value {
        DeValue::Table(table) => {
            let (key, inner) = table.iter().find(|(key, _)| key.get_ref() == wanted)?;
            span_of(inner.get_ref(), rest).or(Some(key.span()))
        }
        DeValue::Array(items) => {
            let item = items.iter().find(|item| item.get_ref().as_str() == Some(wanted))?;
            Some(item.span())
        }
        _ => None,
    }
}

/// Serde reports an unknown key only as a sentence: "unknown field `x`, expected `a` or `b`".
fn reword(message: &str) -> (String, Option<String>) {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let (kind, word) = match (message.split(" `").next(), quoted.next()) {
        (Some("unknown field"), Some(word)) => ("key", word),
        (Some("unknown variant"), Some(word)) => ("choice", word),
        (Some("missing field"), Some(word)) => {
            let help = match word {
                "digest" => "run `cloister policy pin PROGRAM FILE`".into(),
                "trust" => "name a platform, such as `[trust.insecure_dev]` for development".into(),
                _ => format!("add `{word}`; `cloister init` writes a commented example"),
            };
            return (format!("`{word}` is missing"), Some(help));
        }
        _ => return (message.into(), None),
    };
    let known: Vec<_> = quoted.collect();
    let help = match suggest(word, known.iter().copied()) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None if known.is_empty() => "this table takes no keys".into(),
        None => format!("this release knows `{}`", known.join("`, `")),
    };
    (format!("unknown {kind} `{word}`"), Some(help))
}
