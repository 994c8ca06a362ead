//! What the operator sees: status, health and metrics.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

use cloister_attest::Timestamp;
use cloister_channel::Lobby;
use cloister_policy::Digest;
use hyper::{Response, StatusCode, header::CONTENT_TYPE, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use serde::Serialize;
use tokio::net::TcpListener;

use crate::{
    Authority, Error, State,
    audit::{self, Event},
    service,
};

/// An authority as its directory shows it, whether or not it is running.
#[derive(Debug, Serialize)]
pub struct Status {
    /// The id that policies pin.
    pub root: Digest,
    /// Whether the root key is in the directory.
    pub root_key_present: bool,
    /// The id of the working key.
    pub working_key: Digest,
    /// When that expires.
    pub working_key_until: Timestamp,
    /// How many certificates the audit log has.
    pub certified: u64,
    /// How many refusals.
    pub refused: u64,
    /// How many times a store's key was released.
    pub released: u64,
    /// The policies that have a valid certificate, with the end of the latest.
    pub current: BTreeMap<Digest, Timestamp>,
}

pub(crate) struct Metrics {
    pub(crate) certificates: Family<[(&'static str, &'static str); 1], Counter>,
    pub(crate) refusals: Counter,
    pub(crate) working_key_expiry: Gauge,
    registry: Registry,
}

impl State {
    /// Reads the keys and the audit log.
    pub fn status(&self, now: Timestamp) -> Result<Status, Error> {
        let working = self.working_key(&self.working_text()?)?;
        let mut status = Status {
            root: working.root,
            root_key_present: self.has_root_key(),
            working_key: working.id,
            working_key_until: working.until,
            certified: 0,
            refused: 0,
            released: 0,
            current: BTreeMap::new(),
        };
        for line in audit::lines(self) {
            match line.event {
                Event::Certified { policy, until, .. } => {
                    status.certified += 1;
                    status.current.extend((until >= now).then_some((policy, until)));
                }
                Event::Refused { .. } => status.refused += 1,
                Event::Released { .. } => status.released += 1,
                Event::Claimed { .. } | Event::Succeeded { .. } | Event::WorkingKey { .. } => {}
            }
        }
        Ok(status)
    }
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let (certificates, refusals, working_key_expiry) =
            (Family::default(), Counter::default(), Gauge::default());
        let mut registry = Registry::with_prefix("cloister_authority");
        registry.register("certificates", "Certificates issued", certificates.clone());
        registry.register("refusals", "Applications refused", refusals.clone());
        registry.register(
            "working_key_expiry_timestamp_seconds",
            "When the working key expires",
            working_key_expiry.clone(),
        );
        Self { certificates, refusals, working_key_expiry, registry }
    }
}

pub(crate) async fn serve(authority: Arc<Authority>, listener: TcpListener) {
    let lobby = Arc::new(Lobby::default());
    loop {
        let (authority, lobby, (stream, _)) =
            (authority.clone(), lobby.clone(), service::accept(&listener).await);
        tokio::spawn(async move {
            let answer = service_fn(|request| {
                std::future::ready(Ok::<_, Infallible>(respond(&authority, request.uri().path())))
            });
            let connection = http1::Builder::new()
                .keep_alive(false)
                .serve_connection(TokioIo::new(stream), answer);
            lobby.attend(async { connection.await.ok() }).await
        });
    }
}

fn respond(authority: &Authority, path: &str) -> Response<String> {
    let (mut media_type, mut body) = ("text/plain; charset=utf-8", String::new());
    let status = match (path, &*authority.trouble.lock()) {
        ("/health", None) => StatusCode::OK,
        ("/health", Some(trouble)) => {
            body = format!("{trouble}\n");
            StatusCode::SERVICE_UNAVAILABLE
        }
        ("/metrics", _) => {
            media_type = "application/openmetrics-text; version=1.0.0; charset=utf-8";
            prometheus_client::encoding::text::encode(&mut body, &authority.metrics.registry)
                .expect("a string takes any text");
            StatusCode::OK
        }
        _ => StatusCode::NOT_FOUND,
    };
    Response::builder()
        .status(status)
        .header(CONTENT_TYPE, media_type)
        .body(body)
        .expect("the header is a constant")
}
