//! What a PCK certificate says of its platform, from Intel's PCK certificate profile.

use cloister_policy::Hex;
use x509_parser::{
    asn1_rs::{Any, FromDer, Oid, oid},
    prelude::X509Certificate,
};

use crate::Malformed;

const DAMAGED: Malformed = Malformed("its PCK certificate lacks Intel's extension");

pub(super) struct Pck {
    pub(super) ppid: Hex,
    pub(super) cpu_svn: [u8; 16],
    pub(super) pce_svn: u16,
    pub(super) pce_id: Hex,
    pub(super) fmspc: Hex,
}

/// A sequence of pairs, by the last number of each one's identifier.
struct Fields<'a>(Vec<(u8, Any<'a>)>);

impl Pck {
    pub(super) fn of(certificate: &X509Certificate<'_>) -> Result<Self, Malformed> {
        let extension = certificate
            .get_extension_unique(&oid!(1.2.840.113741.1.13.1))
            .ok()
            .flatten()
            .ok_or(DAMAGED)?;
        let fields = Fields::parse(Any::from_der(extension.value).map_err(|_| DAMAGED)?.1.data)?;
        let tcb = Fields::parse(fields.get(2)?.data)?;
        let mut cpu_svn = [0; 16];
        for (number, component) in (1..).zip(&mut cpu_svn) {
            *component = tcb.get(number)?.as_u8().map_err(|_| DAMAGED)?;
        }
        Ok(Self {
            ppid: fields.get(1)?.data.into(),
            cpu_svn,
            pce_svn: tcb.get(17)?.as_u16().map_err(|_| DAMAGED)?,
            pce_id: fields.get(3)?.data.into(),
            fmspc: fields.get(4)?.data.into(),
        })
    }
}

impl<'a> Fields<'a> {
    fn parse(mut content: &'a [u8]) -> Result<Self, Malformed> {
        let mut fields = Vec::new();
        while !content.is_empty() {
            let (rest, pair) = Any::from_der(content).map_err(|_| DAMAGED)?;
            let (value, name) = Oid::from_der(pair.data).map_err(|_| DAMAGED)?;
            fields.push((
                *name.as_bytes().last().ok_or(DAMAGED)?,
                Any::from_der(value).map_err(|_| DAMAGED)?.1,
            ));
            content = rest;
        }
        Ok(Self(fields))
    }

    fn get(&self, number: u8) -> Result<&Any<'a>, Malformed> {
        self.0.iter().find(|(found, _)| *found == number).map(|(_, value)| value).ok_or(DAMAGED)
    }
}
