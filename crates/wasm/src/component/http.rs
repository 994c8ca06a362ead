//! Hands the requests of `wasi:http/outgoing-handler` to the guest's network.

use std::{
    io::ErrorKind,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use cloister_net::{Body, Network};
use http_body_util::BodyExt;
use hyper::{
    Request, Response,
    body::{Frame, SizeHint},
};
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpHooks, WasiHttpView,
    p2::bindings::http::types::{HostOutgoingRequest, Method, OutgoingRequest, Scheme},
};

use super::{State, linking::Interface};

const MAX_NAME_LEN: usize = 512;
const MAX_PATH_LEN: usize = 14 << 10;
const BROKEN_OFF: cloister_net::Error = cloister_net::Error::Io(ErrorKind::ConnectionAborted);

pub(super) struct Egress(pub(super) Arc<Network>, pub(super) Fuse);

/// Makes the bodies that a guest is writing break off when it is dropped. Wasmtime ends them cleanly
/// when their instance goes, and half of one would then pass for the whole.
pub(crate) struct Fuse(Option<Arc<AtomicBool>>);

struct Written {
    body: WasiBody,
    is_cut: Arc<AtomicBool>,
}

type Transfer = Box<dyn Future<Output = Result<(), Error>> + Send>;

impl WasiHttpHooks for Egress {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Transfer,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Transfer), Error>> + Send> {
        let response = self.0.clone().request(request.map(self.1.reader()));
        // Connecting has a deadline of its own, so only the one for the first byte ends a longer wait.
        let patience = options.and_then(|it| {
            Some(it.first_byte_timeout?.saturating_add(it.connect_timeout.unwrap_or_default()))
        });
        Box::new(async move {
            let response = tokio::time::timeout(patience.unwrap_or(Duration::MAX), response).await;
            let response = response.map_err(|_| Error::HttpResponseTimeout)?.map_err(error_for)?;
            Ok((response.map(to_wasi), Box::new(async { Ok(()) }) as Transfer))
        })
    }

    /// Lets a small response be written whole before any of it is sent.
    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        2
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        16 << 10
    }
}

/// Wasmtime keeps the parts of a request at any length, and outside of the guest's memory.
pub(super) fn define(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    let mut types = Interface::new(linker.allow_shadowing(true), "http/types")?;
    macro_rules! bound {
        ($setter:ident, $part:ty, $text:pat => $len:expr, $limit:expr) => {
            let name =
                format!("[method]outgoing-request.{}", stringify!($setter).replace('_', "-"));
            types.function(
                &name,
                |state, (request, part): (Resource<OutgoingRequest>, $part)| match &part {
                    $text if $len > $limit => Ok(Err(())),
                    _ => HostOutgoingRequest::$setter(&mut state.http(), request, part),
                },
            )?;
        };
    }
    bound!(set_method, Method, Method::Other(text) => text.len(), MAX_NAME_LEN);
    bound!(set_scheme, Option<Scheme>, Some(Scheme::Other(text)) => text.len(), MAX_NAME_LEN);
    bound!(set_authority, Option<String>, Some(text) => text.len(), MAX_NAME_LEN);
    bound!(set_path_with_query, Option<String>, Some(text) => text.len(), MAX_PATH_LEN);
    Ok(())
}

impl Fuse {
    pub(crate) fn new() -> Self {
        Self(Some(Arc::default()))
    }

    /// Turns a body that the guest writes into one for the network.
    pub(crate) fn reader(&self) -> impl FnOnce(WasiBody) -> Body + Send + Sync + use<> {
        let is_cut = self.0.clone().unwrap_or_default();
        |body| Written { body, is_cut }.boxed_unsync()
    }

    pub(crate) fn defuse(mut self) {
        self.0 = None;
    }
}

impl Drop for Fuse {
    fn drop(&mut self) {
        self.0.iter().for_each(|is_cut| is_cut.store(true, Ordering::SeqCst));
    }
}

impl hyper::body::Body for Written {
    type Data = Bytes;
    type Error = cloister_net::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        Poll::Ready(match ready!(Pin::new(&mut self.body).poll_frame(cx)) {
            None => self.is_cut.load(Ordering::SeqCst).then_some(Err(BROKEN_OFF)),
            Some(frame) => Some(frame.map_err(|_| BROKEN_OFF)),
        })
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(crate) fn to_wasi(body: Body) -> WasiBody {
    body.map_err(error_for).boxed_unsync()
}

fn error_for(error: cloister_net::Error) -> Error {
    match error {
        cloister_net::Error::Denied => Error::HttpRequestDenied,
        cloister_net::Error::TooMany => Error::ConnectionLimitReached,
        cloister_net::Error::Certificate => Error::TlsCertificateError,
        cloister_net::Error::Io(ErrorKind::ConnectionRefused) => Error::ConnectionRefused,
        cloister_net::Error::Io(ErrorKind::TimedOut) => Error::ConnectionTimeout,
        cloister_net::Error::Io(ErrorKind::InvalidData) => Error::HttpProtocolError,
        cloister_net::Error::Io(ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof) => {
            Error::ConnectionTerminated
        }
        cloister_net::Error::Io(_) => Error::DestinationUnavailable,
    }
}
