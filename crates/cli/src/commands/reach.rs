//! The flags of `cloister run` that grant more than files.

use std::path::PathBuf;

use cloister_host::local::Reach;
use cloister_policy::{Destination, Module, ambiguity};

use crate::{failure::Failure, files};

#[derive(clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Let it reach https://HOST[/PREFIX], tls://HOST:PORT, insecure_tcp://HOST:PORT or insecure_udp://HOST:PORT (repeatable)
    #[arg(long, value_name = "URL")]
    connect: Vec<Destination>,
    /// Trust the CAs in this PEM file for those, in place of the built-in ones (repeatable)
    #[arg(long, value_name = "FILE", requires = "connect")]
    connect_root: Vec<PathBuf>,
    /// Let it use a native module: attestation, hash, aes-gcm, signatures or onnx (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    module: Vec<Module>,
}

impl Args {
    pub(super) fn read(&self) -> Result<Reach, Failure> {
        let mut reach = Reach {
            connect: self.connect.iter().cloned().collect(),
            modules: self.module.iter().copied().collect(),
            ..Reach::default()
        };
        for path in &self.connect_root {
            reach.roots.extend(files::certificates(path)?);
        }
        if let Some((one, other)) = ambiguity(&reach.connect) {
            Err(Failure::usage(format_args!("{one} and {other} share a host and a port"))
                .help("keep one of the two"))
        } else if let Some(service) = reach.connect.iter().find(|it| it.endpoint().is_none()) {
            Err(Failure::usage(format_args!("{service} needs a policy"))
                .help("try it with `cloister rehearse`"))
        } else if let Some(module) =
            reach.modules.iter().find(|module| !cloister_modules::is_built(**module))
        {
            Err(Failure::usage(format_args!("this build lacks the module `{module}`"))
                .help(format_args!("build Cloister with `--features {module}`")))
        } else {
            Ok(reach)
        }
    }
}
