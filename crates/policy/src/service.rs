//! Programs that are called and that call out, and what a policy must keep to for them.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{
    Destination, Document, Endpoint, Error, GuestPath, Hosts, Name, Program, RandomAccess, Runs,
    flow::Flow, rules::known, suggest,
};

/// What a program's name for a service ends in.
pub const SERVICE_DOMAIN: &str = ".cloister.internal";
const MAX_DESTINATIONS: usize = 256;

/// How a service is called, and by which principals.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Listen {
    /// It is a `wasi:http` handler, and gets their requests.
    Http(BTreeSet<Name>),
    /// It is a command, and gets a socket that accepts their connections.
    Socket(BTreeSet<Name>),
}

/// Native code that a program can call through the files in /dev/cloister/.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "tools", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub enum Module {
    /// Signs statements as this program, and verifies those of others.
    Attestation,
    /// SHA-2 and HMAC.
    Hash,
    /// Authenticated encryption.
    AesGcm,
    /// Ed25519 and ECDSA.
    Signatures,
    /// Inference on ONNX models, in a build that has it.
    Onnx,
}

impl Listen {
    /// The principals who may call.
    pub fn callers(&self) -> &BTreeSet<Name> {
        let (Self::Http(callers) | Self::Socket(callers)) = self;
        callers
    }

    /// The parser's own words do not say what to write.
    pub(crate) fn read<'de, D: serde::Deserializer<'de>>(
        given: D,
    ) -> Result<Option<Self>, D::Error> {
        let forms = "`listen` is `{ http = [PRINCIPALS] }` for a wasi:http handler, or `{ socket = [PRINCIPALS] }` for a command";
        Self::deserialize(given).map(Some).map_err(|_| serde::de::Error::custom(forms))
    }
}

impl std::fmt::Display for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl std::str::FromStr for Module {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::IntoDeserializer::into_deserializer(text))
    }
}

impl Program {
    /// Whether it is a service, or may run any number of times.
    pub fn is_repeatable(&self) -> bool {
        self.runs == Runs::Many || self.listen.is_some()
    }

    /// Whether it cannot start without `input`, which it reads. A service starts with what there is
    /// of a directory that holds several inputs.
    pub fn waits_for(&self, input: &GuestPath) -> bool {
        self.listen.is_none() || self.read_paths().any(|path| input.covers(path))
    }

    /// The services that it may call.
    pub fn services(&self) -> impl Iterator<Item = &Name> {
        self.connect.iter().filter_map(|destination| match destination {
            Destination::Isolate(service) => Some(service),
            _ => None,
        })
    }
}

impl Document {
    /// How many principals and programs may call `service`.
    pub fn parties_calling(&self, service: &Name) -> usize {
        let programs = self.programs.values().filter(|it| it.services().any(|it| it == service));
        programs.count() + self.programs[service].listen.as_ref().map_or(0, |it| it.callers().len())
    }
}

/// Two destinations that a socket could not tell apart.
pub fn ambiguity(connect: &BTreeSet<Destination>) -> Option<(&Destination, &Destination)> {
    let streams = || connect.iter().filter(|it| !matches!(it, Destination::InsecureUdp(_)));
    let mut pairs = streams().flat_map(|one| streams().map(move |other| (one, other)));
    // Plain HTTP to port 80 is meant for the `https://` on 443.
    let ends = |it: &Destination| {
        let plain =
            it.endpoint().filter(|end| end.port == 443 && matches!(it, Destination::Https(..)));
        it.endpoint()
            .cloned()
            .into_iter()
            .chain(plain.map(|end| Endpoint { port: 80, ..end.clone() }))
            .collect::<Vec<_>>()
    };
    pairs.find(|(one, other)| {
        std::mem::discriminant(*one) != std::mem::discriminant(*other)
            && other.endpoint().is_some_and(|other| ends(one).iter().any(|end| end.overlaps(other)))
    })
}

pub(crate) fn check(
    document: &Document,
    flow: &Flow,
    name: &Name,
    program: &Program,
) -> Result<(), Error> {
    let fault = |keys: &[&str], message: String, help: &str| {
        Err(Error::at(&[&["programs", name.as_str()], keys].concat(), message, help))
    };
    if program.connect.len() > MAX_DESTINATIONS {
        return fault(
            &["connect"],
            format!("a program has at most {MAX_DESTINATIONS} destinations"),
            "grant wider ones",
        );
    }
    if let Some((one, other)) = ambiguity(&program.connect) {
        return fault(
            &["connect"],
            format!("`{one}` and `{other}` share a host and a port"),
            "keep one of the two",
        );
    }
    let is_reserved = |it: &&Destination| {
        it.endpoint().is_some_and(
            |it| matches!(&it.hosts, Hosts::Named(name) if name.ends_with(SERVICE_DOMAIN)),
        )
    };
    if let Some(reserved) = program.connect.iter().find(is_reserved) {
        return fault(
            &["connect"],
            format!("`{reserved}` is the name of a service"),
            "write `isolate://NAME`",
        );
    }
    let services = || {
        document
            .programs
            .iter()
            .filter(|(_, it)| it.listen.is_some())
            .map(|(name, _)| name.as_str())
    };
    if let Some(unknown) =
        program.services().find(|service| !services().any(|it| it == service.as_str()))
    {
        let help = suggest(unknown.as_str(), services())
            .map_or("name a program that has `listen`".into(), |meant| {
                format!("did you mean `isolate://{meant}`?")
            });
        return fault(&["connect"], format!("the policy has no service `{unknown}`"), &help);
    }
    if program.random == RandomAccess::Deny
        && program.modules.iter().any(|it| matches!(it, Module::Attestation | Module::Signatures))
    {
        return fault(
            &["modules"],
            format!("keys and evidence would give `{name}` the randomness that it is denied"),
            "remove `random` or the module",
        );
    }

    let Some(listen) = &program.listen else {
        return Ok(());
    };
    known(
        document,
        &["programs", name.as_str(), "listen"],
        if matches!(listen, Listen::Http(_)) { "http" } else { "socket" },
        listen.callers(),
    )?;
    let is_label = name.as_str().len() < 64
        && !name.as_str().ends_with('-')
        && name.as_str().chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-'));
    let mut results =
        flow.outputs[name].iter().filter(|(path, _)| document.store_of(path).is_none());
    if !is_label {
        fault(
            &[],
            format!("the service `{name}` needs a name that can be part of a DNS name"),
            "use lower-case letters, digits and `-`",
        )
    } else if !program.started_by.is_empty() {
        fault(
            &["started_by"],
            format!("`{name}` is a service, which starts by itself"),
            "remove `started_by`",
        )
    } else if let Some((path, _)) = results.find(|(_, output)| !output.consumers.is_empty()) {
        fault(
            &["writes"],
            format!("another program would wait for `{path}` until the service `{name}` ends"),
            "put that path in a store",
        )
    } else {
        Ok(())
    }
}
