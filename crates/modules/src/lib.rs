//! Native code that a guest calls through files, so that no language needs an SDK.
//!
//! A guest opens `/dev/cloister/MODULE/FUNCTION`, writes its arguments, and reads the result to the
//! end. A module is one file here, which lists its [`Function`]s, and one line in [`functions`].

#![forbid(unsafe_code)]

mod aes_gcm;
mod attestation;
mod device;
mod hash;
#[cfg(feature = "onnx")]
mod onnx;
mod signatures;

use std::{borrow::Cow, sync::Arc, time::Duration};

pub use attestation::Notary;
use cloister_attest::Reader;
use cloister_fs::{Charge, Quota, View};
use cloister_policy::Module;
#[cfg(feature = "onnx")]
pub use onnx::onnx_worker;
use parking_lot::Mutex;

use self::device::Device;

/// What the modules of one program share.
pub struct Context {
    /// The program's memory, which what they hold counts against.
    memory: Arc<Quota>,
    notary: Option<Box<dyn Notary>>,
    /// How long a call may take whose work the guest describes.
    #[cfg_attr(not(feature = "onnx"), allow(dead_code, reason = "only a model is such work"))]
    patience: Option<Duration>,
    /// Why the latest call failed.
    error: Mutex<Cow<'static, str>>,
}

/// A file's name, and what makes the state behind it each time that it is opened.
type Function = (&'static str, fn() -> Box<dyn Call>);

/// The state behind one open file.
trait Call: Send {
    /// Returns whether it has used `data`, which is otherwise kept for [`finish`](Self::finish).
    fn absorb(&mut self, _data: &[u8]) -> bool {
        false
    }

    /// Turns what was written into the result.
    fn finish(&mut self, request: Vec<u8>, context: &Context) -> Result<Vec<u8>>;
}

type Result<T> = std::result::Result<T, Failure>;

enum Failure {
    /// The request is wrong, in the way that the text says.
    Invalid(Cow<'static, str>),
    /// A signature or a tag is.
    Forged(Cow<'static, str>),
    Memory,
}

impl Context {
    /// For one run of a program, or one term of a service. Only `attestation` needs a notary.
    pub fn new(
        memory: Arc<Quota>,
        patience: Option<Duration>,
        notary: Option<Box<dyn Notary>>,
    ) -> Arc<Self> {
        Arc::new(Self { memory, notary, patience, error: Mutex::default() })
    }

    /// Puts the files of `modules` into the directory `at` of `view`.
    pub fn mount(
        self: &Arc<Self>,
        modules: impl IntoIterator<Item = Module>,
        view: &mut View,
        at: &str,
    ) -> cloister_fs::Result<()> {
        let mut files = Vec::new();
        for module in modules {
            let (directory, functions) = functions(module).ok_or(cloister_fs::Error::NotFound)?;
            files.extend(
                functions.iter().map(|(name, call)| (format!("{directory}/{name}"), *call)),
            );
        }
        let last_error: fn() -> Box<dyn Call> =
            || stateless(|_, context| Ok(context.error.lock().as_bytes().into()));
        files.extend((!files.is_empty()).then(|| ("error".into(), last_error)));
        files.into_iter().try_for_each(|(path, call)| {
            view.mount(&format!("{at}{path}"), Device::node(self, call))
        })
    }

    fn charge(&self, bytes: usize) -> Result<Charge> {
        self.memory.charge(bytes as u64).map_err(|_| Failure::Memory)
    }
}

/// Whether this build has `module`.
pub fn is_built(module: Module) -> bool {
    functions(module).is_some()
}

fn functions(module: Module) -> Option<(&'static str, &'static [Function])> {
    match module {
        Module::Attestation => Some(("attestation", attestation::FUNCTIONS)),
        Module::Hash => Some(("hash", hash::FUNCTIONS)),
        Module::AesGcm => Some(("aes-gcm", aes_gcm::FUNCTIONS)),
        Module::Signatures => Some(("signatures", signatures::FUNCTIONS)),
        #[cfg(feature = "onnx")]
        Module::Onnx => Some(("onnx", onnx::FUNCTIONS)),
        #[cfg(not(feature = "onnx"))]
        Module::Onnx => None,
    }
}

fn stateless(function: fn(Vec<u8>, &Context) -> Result<Vec<u8>>) -> Box<dyn Call> {
    struct Stateless(fn(Vec<u8>, &Context) -> Result<Vec<u8>>);

    impl Call for Stateless {
        fn finish(&mut self, request: Vec<u8>, context: &Context) -> Result<Vec<u8>> {
            self.0(request, context)
        }
    }
    Box::new(Stateless(function))
}

/// Splits a request into `N` arguments, each behind its length, and all that follows them.
fn arguments<const N: usize>(request: &[u8]) -> Result<([&[u8]; N], &[u8])> {
    let (mut reader, mut arguments) = (Reader(request), [&[][..]; N]);
    for argument in &mut arguments {
        *argument = reader.sized_le().map_err(|_| {
            invalid("each argument but the last goes behind its length, as 4 little-endian bytes")
        })?;
    }
    Ok((arguments, reader.0))
}

fn invalid(why: impl Into<Cow<'static, str>>) -> Failure {
    Failure::Invalid(why.into())
}
