//! What the authority gives an isolate that it has admitted.

use cloister_attest::Timestamp;
use cloister_policy::Hex;
use serde::{Deserialize, Serialize};

/// The name in the authority's own certificate. No policy's name can be this.
pub const AUTHORITY_NAME: &str = "authority.cloister.internal";

/// A certificate for the key that the isolate connected with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Grant {
    /// That certificate and the working key's, in DER.
    pub chain: Vec<Hex>,
    /// The authority's time.
    pub time: Timestamp,
    /// When the certificate expires.
    pub until: Timestamp,
}
