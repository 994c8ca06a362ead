//! Verifying evidence, and the authority.

mod authority;
mod verify;

use crate::Part;

pub(crate) const PARTS: &[Part] = &[("verify", verify::measure), ("authority", authority::measure)];
