//! TLS to the world outside, checked against roots and a time that the host does not choose.

use std::{fmt, sync::Arc, time::Duration};

use cloister_policy::Certificate;
use rustls::{
    ClientConfig, RootCertStore, client::Resumption, pki_types::UnixTime,
    time_provider::TimeProvider,
};
use tokio_rustls::TlsConnector;

/// Tells the time since 1970.
pub(crate) type Now = Arc<dyn Fn() -> Duration + Send + Sync>;

struct Clock(Now);

/// Trusts `roots`, or without any, the roots that Mozilla does.
pub(crate) fn connector(roots: &[Certificate], now: Now) -> TlsConnector {
    let mut store = RootCertStore::empty();
    match roots {
        [] => store.roots = webpki_roots::TLS_SERVER_ROOTS.into(),
        own => _ = store.add_parsable_certificates(own.iter().map(|root| root.0.as_slice().into())),
    }
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let mut config = ClientConfig::builder_with_details(provider, Arc::new(Clock(now)))
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions")
        .with_root_certificates(store)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Arc::new(config).into()
}

impl TimeProvider for Clock {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(self.0()))
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Clock")
    }
}
