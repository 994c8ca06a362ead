//! A guest's HTTP requests. The runtime writes each one afresh, so that none can be read two ways,
//! and follows no redirect.

use std::{convert::Infallible, sync::Arc, time::Duration};

use http_body_util::BodyExt;
use hyper::{
    Method, Request, Response, StatusCode, Version,
    client::conn::http1::{self as client, SendRequest},
    header::{CONNECTION, CONTENT_LENGTH, HOST, HeaderValue, TRANSFER_ENCODING},
    server::conn::http1 as server,
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    Body, Error, Network, Result, Stream,
    grants::{Route, Wrapping},
    plain_response,
};

/// What belongs to one connection, and so is the runtime's to say.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// What some proxies and frameworks obey in place of the host or the path.
const OVERRIDES: [&str; 10] = [
    "forwarded",
    "x-forwarded-host",
    "x-forwarded-prefix",
    "x-forwarded-server",
    "x-forwarded-uri",
    "x-host",
    "x-http-host-override",
    "x-original-uri",
    "x-original-url",
    "x-rewrite-url",
];
const MAX_IDLE: usize = 16;
/// Less than servers keep an idle connection, so that a request seldom meets one that is closing.
const IDLE_TIME: Duration = Duration::from_secs(4);

/// Connections that have served a request, the latest last.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Vec<(Route, SendRequest<Body>, Instant)>>);

impl Network {
    /// Sends a request whose URI is absolute. `https` needs a destination that the runtime encrypts.
    pub async fn request(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>> {
        let (uri, is_https) = (request.uri(), request.uri().scheme_str() == Some("https"));
        let authority = uri
            .authority()
            .filter(|authority| !authority.as_str().contains('@'))
            .ok_or(Error::Denied)?;
        match self.grants.stream(
            authority.host(),
            authority.port_u16().unwrap_or(if is_https { 443 } else { 80 }),
        )? {
            route if is_https && route.wrapping == Wrapping::None => Err(Error::Denied),
            route => self.send(route, request).await,
        }
    }

    /// Takes the plain HTTP that a guest writes to a socket, and sends each request on. It fails if an
    /// answer broke off, and then does not shut `guest` down.
    pub(crate) async fn relay(
        self: Arc<Self>,
        route: Route,
        guest: &mut impl Stream,
    ) -> Result<()> {
        let answer = service_fn(|request: Request<hyper::body::Incoming>| async {
            let response = self
                .clone()
                .send(route.clone(), request.map(|body| body.map_err(Error::from).boxed_unsync()))
                .await;
            Ok::<_, Infallible>(response.unwrap_or_else(|error| {
                plain_response(
                    if error == Error::Denied {
                        StatusCode::FORBIDDEN
                    } else {
                        StatusCode::BAD_GATEWAY
                    },
                    error,
                )
            }))
        });
        let served = server::Builder::new()
            .half_close(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(guest), answer)
            .await;
        served.or_else(|error| if error.is_parse() { Ok(()) } else { Err(error.into()) })
    }

    async fn send(self: Arc<Self>, route: Route, request: Request<Body>) -> Result<Response<Body>> {
        let mut request = self.rewrite(&route, request)?;
        loop {
            let pooled = self.pool.take(&route);
            let is_fresh = pooled.is_none();
            let mut connection = match pooled {
                Some(connection) => connection,
                None => {
                    let (connection, driver) =
                        client::handshake(TokioIo::new(self.dial(&route).await?)).await?;
                    tokio::spawn(driver);
                    connection
                }
            };
            match connection.try_send_request(request).await {
                Ok(response) => {
                    tokio::spawn(self.keep(route, connection));
                    return Ok(response.map(|body| body.map_err(Error::from).boxed_unsync()));
                }
                // Only a request of which nothing was sent is tried again.
                Err(mut failed) => match failed.take_message().filter(|_| !is_fresh) {
                    Some(unsent) => request = unsent,
                    None => return Err(failed.into_error().into()),
                },
            }
        }
    }

    fn rewrite(&self, route: &Route, request: Request<Body>) -> Result<Request<Body>> {
        let (mut head, body) = request.into_parts();
        let (path, headers) = (head.uri.path(), &mut head.headers);
        self.grants.allow_request(route, path)?;
        let overrides =
            headers.keys().any(|name| OVERRIDES.contains(&&*name.as_str().replace('_', "-")));
        if head.method == Method::CONNECT
            || !path.starts_with('/')
            || (overrides && route.wrapping == Wrapping::Requests)
        {
            return Err(Error::Denied);
        }
        let is_chunked = headers.contains_key(TRANSFER_ENCODING);
        HOP_BY_HOP.iter().for_each(|name| drop(headers.remove(*name)));
        if is_chunked {
            headers.remove(CONTENT_LENGTH);
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        // A server that does not expect a body would take it for a second request. One of unknown
        // length is sent with `GET` and `HEAD` only if it is said to be chunked.
        let sends_body = match headers.get(CONTENT_LENGTH) {
            Some(len) => len != "0",
            None => is_chunked || ![Method::GET, Method::HEAD].contains(&head.method),
        };
        let expects_body = [Method::POST, Method::PUT, Method::PATCH].contains(&head.method);
        if sends_body && !expects_body && !hyper::body::Body::is_end_stream(&body) {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        let host =
            if route.host.contains(':') { &format!("[{}]", route.host) } else { &route.host };
        let usual_port =
            if matches!(route.wrapping, Wrapping::Tls | Wrapping::Requests) { 443 } else { 80 };
        let authority =
            if route.port == usual_port { host.clone() } else { format!("{host}:{}", route.port) };
        headers.insert(HOST, authority.try_into().map_err(|_| Error::Denied)?);
        let target =
            head.uri.query().map_or_else(|| path.into(), |query| format!("{path}?{query}"));
        (head.uri, head.version) =
            (target.try_into().map_err(|_| Error::Denied)?, Version::HTTP_11);
        head.extensions.clear();
        Ok(Request::from_parts(head, body))
    }

    /// Puts a connection in the pool once its response has been read, and closes it if it stays idle.
    async fn keep(self: Arc<Self>, route: Route, mut connection: SendRequest<Body>) {
        if connection.ready().await.is_ok() && self.pool.put(route, connection) {
            tokio::time::sleep(IDLE_TIME).await;
            self.pool.0.lock().retain(|(.., since)| since.elapsed() < IDLE_TIME);
        }
    }
}

impl Pool {
    fn take(&self, route: &Route) -> Option<SendRequest<Body>> {
        let mut idle = self.0.lock();
        idle.retain(|(_, connection, since)| connection.is_ready() && since.elapsed() < IDLE_TIME);
        let index = idle.iter().rposition(|(known, ..)| known == route)?;
        Some(idle.remove(index).1)
    }

    /// Returns whether it was kept.
    fn put(&self, route: Route, connection: SendRequest<Body>) -> bool {
        let mut idle = self.0.lock();
        let has_room = idle.len() < MAX_IDLE;
        idle.extend(has_room.then(|| (route, connection, Instant::now())));
        has_room
    }
}
