//! Signed CBOR maps (RFC 9052), as Nitro and CCA make them.

use ciborium::Value;
use coset::{
    CborSerializable, CoseSign1, RegisteredLabelWithPrivate::Assigned, TaggedCborSerializable,
    iana::Algorithm,
};

use crate::{
    Malformed,
    pki::{Hash, Key, Scheme},
};

/// A `COSE_Sign1` whose payload is a map.
pub(crate) struct Token {
    pub(crate) claims: Map,
    envelope: CoseSign1,
}

pub(crate) struct Map(pub(crate) Vec<(Value, Value)>);

const LACKING: Malformed = Malformed("a claim is missing, repeated or of the wrong type");

impl Token {
    pub(crate) fn parse(bytes: &[u8]) -> Result<Self, Malformed> {
        let envelope =
            CoseSign1::from_tagged_slice(bytes).or_else(|_| CoseSign1::from_slice(bytes));
        let envelope = envelope.map_err(|_| Malformed("it is not a COSE_Sign1"))?;
        Ok(Self {
            claims: Map::new(decode(envelope.payload.as_deref().unwrap_or_default())?)?,
            envelope,
        })
    }

    pub(crate) fn is_signed_by(&self, key: &Key) -> bool {
        let hash = match self.envelope.protected.header.alg {
            Some(Assigned(Algorithm::ES256)) => Hash::Sha256,
            Some(Assigned(Algorithm::ES384)) => Hash::Sha384,
            Some(Assigned(Algorithm::ES512)) => Hash::Sha512,
            _ => return false,
        };
        key.verifies(Scheme::Ecdsa(hash), &self.envelope.tbs_data(&[]), &self.envelope.signature)
    }
}

impl Map {
    pub(crate) fn new(value: Value) -> Result<Self, Malformed> {
        value.into_map().map(Self).map_err(|_| LACKING)
    }

    pub(crate) fn get(&self, key: impl Into<Value>) -> Result<&Value, Malformed> {
        let key = key.into();
        let mut found = self.0.iter().filter(|(other, _)| *other == key);
        match (found.next(), found.next()) {
            (Some((_, value)), None) => Ok(value),
            _ => Err(LACKING),
        }
    }

    pub(crate) fn bytes(&self, key: impl Into<Value>) -> Result<&[u8], Malformed> {
        bytes(self.get(key)?)
    }

    pub(crate) fn text(&self, key: impl Into<Value>) -> Result<&str, Malformed> {
        self.get(key)?.as_text().ok_or(LACKING)
    }

    pub(crate) fn number(&self, key: impl Into<Value>) -> Result<u64, Malformed> {
        number(self.get(key)?)
    }

    pub(crate) fn array(&self, key: impl Into<Value>) -> Result<&[Value], Malformed> {
        self.get(key)?.as_array().map(Vec::as_slice).ok_or(LACKING)
    }
}

pub(crate) fn decode(mut bytes: &[u8]) -> Result<Value, Malformed> {
    let value = ciborium::de::from_reader_with_recursion_limit(&mut bytes, 16).ok();
    value.filter(|_| bytes.is_empty()).ok_or(Malformed("it is not CBOR"))
}

pub(crate) fn bytes(value: &Value) -> Result<&[u8], Malformed> {
    value.as_bytes().map(Vec::as_slice).ok_or(LACKING)
}

pub(crate) fn number(value: &Value) -> Result<u64, Malformed> {
    value.as_integer().and_then(|number| number.try_into().ok()).ok_or(LACKING)
}
