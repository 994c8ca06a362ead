//! Modules and their compiled code, kept so that a restart needs no provider and no compiling.
//!
//! The authority and a predecessor can write to the store, and must not be able to plant machine
//! code. So code is run only if an isolate of this very policy has signed it.

use cloister_attest::Attestation;
use cloister_fs::{Node, Result};
use cloister_policy::{Digest, Hex, Name, Policy};
use cloister_wasm::{Compiler, Program};
use cloister_wire::{Code, CodeSeal};

use super::Kept;
use crate::instance::Instance;

/// A program as it was found.
pub(super) struct Found {
    pub(super) module: Node,
    /// `None` if the code is absent, is for another processor, or its evidence has expired.
    pub(super) compiled: Option<Program>,
}

impl Kept {
    pub(crate) fn keep_module(&self, wasm: &[u8], digest: Digest) -> Result<()> {
        self.records.write(&module_path(digest), wasm)
    }

    pub(crate) fn keep_code(
        &self,
        instance: &Instance,
        name: &Name,
        compiler: &Compiler,
        program: &Program,
        attestation: Attestation,
    ) -> Result<()> {
        let Ok(bytes) = program.compiled() else {
            return Ok(());
        };
        let code = Code {
            module: instance.policy.programs[name].digest,
            compiler: compiler.fingerprint(),
            bytes: &bytes,
        };
        let [code_path, seal_path] = code_paths(name);
        self.records.write(&code_path, &bytes)?;
        self.records.write_json(&seal_path, &instance.signer.seal(&code, attestation))
    }

    pub(super) fn load_program(
        &self,
        instance: &Instance,
        name: &Name,
        compiler: &Compiler,
    ) -> Result<Option<Found>> {
        let digest = instance.policy.programs[name].digest;
        let Some(module) = self.records.find(&module_path(digest))? else {
            return Ok(None);
        };
        let [bytes, seal] = code_paths(name).map(|path| self.records.read(&path));
        let compiled = bytes?.zip(seal?).and_then(|(bytes, seal)| {
            let code = Code { module: digest, compiler: compiler.fingerprint(), bytes: &bytes };
            let seal: CodeSeal = serde_json::from_slice(&seal).ok()?;
            compiler.load_sealed(&seal.verify(code, &instance.policy, instance.clock.now())?).ok()
        });
        Ok(Some(Found { module, compiled }))
    }

    /// Drops what an earlier policy pinned and this one does not.
    pub(super) fn prune_programs(&self, policy: &Policy) -> Result<()> {
        let pinned = policy.programs.iter().filter(|_| policy.stores[&self.path].programs);
        let wanted: Vec<_> = pinned
            .flat_map(|(name, it)| code_paths(name).into_iter().chain([module_path(it.digest)]))
            .collect();
        let all = self.records.list("programs")?;
        all.iter()
            .filter(|path| !wanted.contains(path))
            .try_for_each(|path| self.records.remove(path))
    }
}

fn module_path(digest: Digest) -> String {
    format!("programs/{}.wasm", Hex::from(digest.as_ref()))
}

fn code_paths(name: &Name) -> [String; 2] {
    ["code", "seal"].map(|kind| format!("programs/{name}.{kind}"))
}
