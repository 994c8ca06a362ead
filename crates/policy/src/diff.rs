//! What a new version of a policy changes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::Serialize;
use serde_json::Value;

use crate::{Digest, Policy, Printable, explain::Explanation};

/// The keys that differ between two policies, and what that does to who can learn what.
#[derive(Debug, Serialize)]
pub struct Difference {
    old: Digest,
    new: Digest,
    changes: Vec<Change>,
    gained: Vec<Exposure>,
    lost: Vec<Exposure>,
}

#[derive(Debug, Serialize)]
struct Change {
    key: String,
    old: Option<Value>,
    new: Option<Value>,
}

#[derive(Debug, Serialize)]
struct Exposure {
    input: String,
    learner: String,
}

impl Difference {
    /// Compares content, so comments, order and spelling make no difference.
    pub fn between(old: &Policy, new: &Policy) -> Self {
        let (old_keys, new_keys) = (settings(&**old), settings(&**new));
        let keys: BTreeSet<_> = old_keys.keys().chain(new_keys.keys()).collect();
        let changes = keys
            .into_iter()
            .map(|key| Change {
                key: key.clone(),
                old: old_keys.get(key).cloned(),
                new: new_keys.get(key).cloned(),
            })
            .filter(|change| change.old != change.new)
            .collect();
        let (before, after) = (Explanation::of(old), Explanation::of(new));
        Self {
            old: old.digest(),
            new: new.digest(),
            changes,
            gained: only_in(&after, &before),
            lost: only_in(&before, &after),
        }
    }
}

fn only_in(one: &Explanation, other: &Explanation) -> Vec<Exposure> {
    one.exposures()
        .difference(&other.exposures())
        .map(|(input, learner)| Exposure { input: input.clone(), learner: (*learner).clone() })
        .collect()
}

/// Every value that is not at its default, under its dotted key.
pub(crate) fn settings(table: &impl Serialize) -> BTreeMap<String, Value> {
    let root = serde_json::to_value(table).expect("every key in a policy is a string");
    let mut settings = BTreeMap::new();
    let mut pending = vec![(Vec::new(), root)];
    while let Some((keys, value)) = pending.pop() {
        match value {
            Value::Object(table) if !table.is_empty() => {
                for (key, value) in table {
                    pending.push((
                        [&keys[..], &[toml_edit::Key::new(key).to_string()]].concat(),
                        value,
                    ));
                }
            }
            value => drop(settings.insert(keys.join("."), value)),
        }
    }
    settings
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.changes.is_empty() {
            return writeln!(f, "The two are the same policy, {}", self.new);
        }
        writeln!(f, "old  {}\nnew  {}\n", self.old, self.new)?;
        for Change { key, old, new } in &self.changes {
            for (sign, value) in [('-', old), ('+', new)] {
                if let Some(value) = value {
                    writeln!(f, "{sign} {}", Printable(&format!("{key} = {value}")))?;
                }
            }
        }
        writeln!(f)?;
        for Exposure { input, learner } in &self.gained {
            writeln!(f, "{learner} can now learn from {input}.")?;
        }
        for Exposure { input, learner } in &self.lost {
            writeln!(f, "{learner} can no longer learn from {input}.")?;
        }
        if self.gained.is_empty() && self.lost.is_empty() {
            writeln!(
                f,
                "The same names can learn from each input. How much they learn may differ."
            )?;
        }
        Ok(())
    }
}
