//! Compiled code, kept between local runs. It is only an optimisation: where it cannot be read or
//! written, the program is compiled.

use std::{
    cmp::Reverse,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use cloister_policy::Hasher;
use cloister_wasm::{CompileError, Compiler, Program};
use tempfile::NamedTempFile;

const MAX_SIZE: u64 = 2 << 30;

pub(super) struct Cache(PathBuf);

impl Cache {
    pub(super) fn open() -> Option<Self> {
        let directory = dirs::cache_dir()?.join("cloister").join("compiled");
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&directory).ok()?;
        is_private(&directory).then_some(Self(directory))
    }

    pub(super) fn path(&self) -> &Path {
        &self.0
    }

    pub(super) fn program(
        &self,
        compiler: &Compiler,
        wasm: &[u8],
    ) -> Result<Program, CompileError> {
        let key = Hasher::labelled("cloister compiled")
            .field(compiler.fingerprint().to_be_bytes())
            .field(wasm);
        let path = self.0.join(hex::encode(key.finish()));
        compiler.load_trusted(&path).or_else(|_| {
            let program = compiler.compile(wasm)?;
            let _ = self.store(&path, &program.compiled()?);
            Ok(program)
        })
    }

    fn store(&self, path: &Path, code: &[u8]) -> io::Result<()> {
        let mut file = NamedTempFile::new_in(&self.0)?;
        file.write_all(code)?;
        // A file that a crash had torn would be executed.
        file.as_file().sync_all()?;
        file.persist(path)?;
        self.trim()
    }

    fn trim(&self) -> io::Result<()> {
        let mut files = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?)))?;
            files.push((Reverse(metadata.modified()?), metadata.len(), path));
        }
        files.sort();
        let mut total = 0;
        for (_, len, path) in files {
            total += len;
            if total > MAX_SIZE {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

/// Whether no other user can write to `directory`.
#[cfg(unix)]
fn is_private(directory: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let me = rustix::process::geteuid().as_raw();
    directory.metadata().is_ok_and(|metadata| metadata.uid() == me && metadata.mode() & 0o022 == 0)
}

/// The user's local application data is private by default.
#[cfg(not(unix))]
fn is_private(_: &Path) -> bool {
    true
}
