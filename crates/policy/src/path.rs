//! Paths in an isolate's file tree.

use std::{collections::BTreeMap, fmt, str::FromStr, sync::Arc};

use crate::{
    Name,
    text::{Printable, ValueError, string_value},
};

/// An absolute path with no `.`, `..` or empty part. A trailing slash makes it a directory.
///
/// Paths sort so that a directory is followed at once by all that it holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GuestPath(Arc<str>);

impl GuestPath {
    /// The longest path, in bytes.
    pub const MAX_LEN: usize = 4096;

    /// The directory that holds everything.
    pub fn root() -> Self {
        Self("/".into())
    }

    /// Where the provider of `program` puts it.
    pub fn of_program(program: &Name) -> Self {
        Self(format!("/programs/{program}").into())
    }

    /// The path as written. `Display` escapes control characters, and this does not.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether the path ends in a slash.
    pub fn is_directory(&self) -> bool {
        self.0.ends_with('/')
    }

    /// The names that lead to it from the root.
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|part| !part.is_empty())
    }

    /// The same place, taken as a directory.
    pub fn to_directory(&self) -> Self {
        Self(format!("{}/", self.place()).into())
    }

    /// The same place, taken as a file, which the root cannot be.
    pub fn to_file(&self) -> Option<Self> {
        Some(self.place()).filter(|place| !place.is_empty()).map(|place| Self(place.into()))
    }

    /// The directories that hold it, the root first.
    pub fn ancestors(&self) -> impl DoubleEndedIterator<Item = Self> {
        let place = self.place();
        place.match_indices('/').map(move |(slash, _)| Self(place[..=slash].into()))
    }

    /// The path of `relative` inside this directory.
    pub fn join(&self, relative: &str) -> Result<Self, ValueError> {
        format!("{}/{relative}", self.place()).parse()
    }

    /// Whether `other` is this path, or lies in this directory.
    pub fn covers(&self, other: &Self) -> bool {
        self == other || (self.is_directory() && other.0.starts_with(&*self.0))
    }

    /// What follows `directory` in this path.
    pub fn relative_to(&self, directory: &Self) -> Option<&str> {
        self.0.strip_prefix(&*directory.0).filter(|_| directory.is_directory())
    }

    /// The narrower of two paths, where one covers the other.
    pub fn intersection<'a>(&'a self, other: &'a Self) -> Option<&'a Self> {
        match self.covers(other) {
            true => Some(other),
            false => other.covers(self).then_some(self),
        }
    }

    /// The entries of `map` whose paths this one covers.
    pub fn select<'a, T>(
        &self,
        map: &'a BTreeMap<Self, T>,
    ) -> impl Iterator<Item = (&'a Self, &'a T)> {
        map.range(self..).take_while(|(path, _)| self.covers(path))
    }

    /// The entry of `map` with the widest path that covers this one.
    pub fn covering<'a, T>(&self, map: &'a BTreeMap<Self, T>) -> Option<(&'a Self, &'a T)> {
        self.ancestors()
            .find_map(|ancestor| map.get_key_value(&ancestor))
            .or_else(|| map.get_key_value(self))
    }

    /// The files that cannot exist beside this path, because it needs them to be directories.
    pub fn files_in_the_way(&self) -> impl Iterator<Item = Self> {
        self.0.match_indices('/').skip(1).map(|(slash, _)| Self(self.0[..slash].into()))
    }

    fn place(&self) -> &str {
        self.0.strip_suffix('/').unwrap_or(&self.0)
    }
}

impl FromStr for GuestPath {
    type Err = ValueError;

    fn from_str(text: &str) -> Result<Self, ValueError> {
        let invalid = |expected| Err(ValueError::new(text, expected));
        let Some(rest) = text.strip_prefix('/') else {
            return invalid("an absolute path: start it with `/`");
        };
        if text.len() > Self::MAX_LEN || rest.split('/').any(|part| part.len() > 255) {
            return invalid("a path within the limits of 4096 bytes, and 255 for each name");
        }
        if text.contains('\0')
            || rest.split_terminator('/').any(|part| matches!(part, "" | "." | ".."))
        {
            return invalid("a plain path: write it without `.`, `..`, `//` or NUL");
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Display for GuestPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.0).fmt(f)
    }
}

string_value!(GuestPath, GuestPath::as_str, "^/");
