//! Changes to a policy's text that keep its comments and layout, so that nobody pastes hashes.
//!
//! These work on a policy that is still being written, and so do not need it to be valid.

use toml_edit::{DocumentMut, InlineTable, Item, TableLike, Value};

use crate::{Credential, Digest, Error, Name, Principal, normalize, suggest};

/// Adds a principal. One that is there with another key is changed only with `replace`, and keeps its
/// recovery key unless it is given a new one.
pub fn add_principal(
    text: &str,
    name: &Name,
    principal: &Principal,
    replace: bool,
) -> Result<String, Error> {
    edit(text, |document| {
        let principals = document.entry("principals").or_insert(toml_edit::table());
        let principals = as_table(principals, &["principals"])?;
        let (key, credential) = match &principal.credential {
            Credential::Key(id) => ("key", id.to_string()),
            Credential::Ca(authority) => ("ca", authority.to_string()),
        };
        let written =
            |key: &str| principals.get(name.as_str())?.get(key)?.as_str().map(str::to_owned);
        let (old_recovery, recovery) =
            (written("recovery"), principal.recovery.map(|id| id.to_string()));
        let is_same = written(key).as_ref() == Some(&credential);
        if principals.contains_key(name.as_str()) && !is_same && !replace {
            return Err(Error::at(
                &["principals", name.as_str()],
                format!("`{name}` is already a principal, with another key"),
                "choose another name, or pass --replace to change its key",
            ));
        }
        if !is_same || recovery.is_some() {
            let recovery = recovery.or(old_recovery).map(|id| ("recovery", id));
            set(
                principals,
                name.as_str(),
                InlineTable::from_iter([(key, credential)].into_iter().chain(recovery)).into(),
            );
        }
        Ok(())
    })
}

/// Sets the digest of a program that the policy has a table for.
pub fn pin(text: &str, program: &Name, digest: Digest) -> Result<String, Error> {
    edit(text, |document| {
        let programs = document.entry("programs").or_insert(toml_edit::table());
        let programs = as_table(programs, &["programs"])?;
        let help = match suggest(program.as_str(), programs.iter().map(|(name, _)| name)) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None => {
                format!("add a `[programs.{program}]` table with its `provider` and `started_by`")
            }
        };
        let table = programs.get_mut(program.as_str()).ok_or_else(|| {
            Error::at(&[], format!("the policy has no program `{program}`"), help)
        })?;
        set(as_table(table, &["programs", program.as_str()])?, "digest", digest.to_string().into());
        Ok(())
    })
}

fn edit(
    original: &str,
    change: impl FnOnce(&mut DocumentMut) -> Result<(), Error>,
) -> Result<String, Error> {
    let text = normalize(original);
    toml::de::DeTable::parse(&text).map_err(|error| Error::syntax(&error, &text))?;
    let mut document = text.parse().map_err(|error: toml_edit::TomlError| {
        Error::at(&[], error.message(), "run `cloister policy check`")
    })?;
    change(&mut document).map_err(|error| error.locate(&text))?;

    let mark = if original.starts_with('\u{feff}') { "\u{feff}" } else { "" };
    let line_end = if original.contains("\r\n") { "\r\n" } else { "\n" };
    Ok(format!("{mark}{document}").replace('\n', line_end))
}

fn as_table<'a>(item: &'a mut Item, at: &[&str]) -> Result<&'a mut dyn TableLike, Error> {
    let key = at.join(".");
    item.as_table_like_mut().ok_or_else(|| {
        Error::at(at, format!("`{key}` is not a table"), format!("write it as `[{key}]`"))
    })
}

/// Keeps the comment that follows the old value.
fn set(table: &mut dyn TableLike, key: &str, mut value: Value) {
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) => {
            *value.decor_mut() = old.decor().clone();
            *old = value;
        }
        None => drop(table.insert(key, value.into())),
    }
}
