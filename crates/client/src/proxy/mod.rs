//! Carries a stock client's plain HTTP to the isolate, or its connection to a service, with fresh evidence for each connection.

mod door;
mod pipe;

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use cloister_attest::Verified;
use cloister_channel::{Connector, Identity, Roster, Session};
use cloister_policy::{Digest, Listen, Name, Policy};
use cloister_wire::{Action, Refusal, Route, refuse_web_pages};
use http_body_util::Either;
use hyper::{
    Request, Response, StatusCode,
    body::Incoming,
    client::conn::http1::{self as client, SendRequest},
    header::{HOST, HeaderValue},
    http::uri::Authority,
    server::conn::http1 as server,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{net::TcpStream, runtime::Runtime, sync::Mutex};

use self::door::{Door, Stream};
use crate::{Error, Ledger, connection};

/// A local door to an isolate, for this user alone.
pub struct Proxy {
    /// The isolate as it was when the proxy started.
    pub isolate: Verified,
    door: Door,
    carrier: Arc<Carrier>,
    runtime: Runtime,
}

struct Carrier {
    address: String,
    policy: Policy,
    service: Option<Name>,
    connector: Connector,
    key: Digest,
    ledger: Ledger,
    /// A page can reach a port under a name of its own, but not a Unix socket.
    checks_host: bool,
}

/// The session behind one local connection, from its first request on.
type Upstream = Mutex<Option<(SendRequest<Incoming>, Verified)>>;

impl Proxy {
    /// Attests the isolate at `address` once, and listens at `listen`: a loopback address and a
    /// port, or the path of a Unix socket. Connections lead to `service`, or else to the isolate's own requests.
    pub fn open(
        listen: &str,
        address: &str,
        policy: Policy,
        service: Option<Name>,
        identity: &Identity,
        ledger: Ledger,
    ) -> Result<Self, Error> {
        let runtime = Runtime::new().map_err(Error::broken)?;
        let door = runtime
            .block_on(Door::open(listen))
            .map_err(|source| Error::Listen { address: listen.into(), source })?;
        let (connector, checks_host) = (Connector::new(identity), matches!(door, Door::Port(..)));
        let isolate = runtime
            .block_on(connection::attest(address, &connector, &policy, None))?
            .peer()
            .clone();
        service.iter().try_for_each(|service| check_call(&policy, identity, &isolate, service))?;
        let carrier = Carrier {
            address: address.into(),
            policy,
            service,
            connector,
            key: identity.id(),
            ledger,
            checks_host,
        };
        Ok(Self { isolate, door, carrier: Arc::new(carrier), runtime })
    }

    /// Where it listens.
    pub fn address(&self) -> String {
        self.door.to_string()
    }

    /// `warn` hears why a connection or a request was turned away.
    pub fn serve(self, warn: fn(&str)) -> ! {
        self.runtime.block_on(async {
            loop {
                match self.door.accept().await {
                    Ok(Some(stream)) => {
                        drop(tokio::spawn(self.carrier.clone().converse(stream, warn)))
                    }
                    Ok(None) => warn("a connection that is not this user's was closed"),
                    Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
                }
            }
        })
    }
}

impl Carrier {
    async fn converse(self: Arc<Self>, mut stream: Box<dyn Stream>, warn: fn(&str)) {
        if self.service.as_ref().is_some_and(|name| {
            matches!(self.policy.programs[name].listen, Some(Listen::Socket(_)))
        }) {
            let carried =
                async { pipe::carry(&mut stream, self.attest().await?, self.checks_host).await };
            return carried.await.unwrap_or_else(|error| {
                stream.spoil();
                warn(&error.to_string())
            });
        }
        let upstream = Upstream::default();
        let answer = service_fn(|request| async {
            let response =
                self.carry(request, &upstream).await.map(|response| response.map(Either::Left));
            Ok::<_, Infallible>(response.unwrap_or_else(|error| {
                warn(&error.to_string());
                let mut response = Response::new(Either::Right(format!("{error}\n")));
                *response.status_mut() = match error {
                    Error::Refused(_) | Error::GivenBefore { .. } => StatusCode::FORBIDDEN,
                    _ => StatusCode::BAD_GATEWAY,
                };
                response
            }))
        });
        // Whatever goes wrong with the connection, its client sees.
        let _ = server::Builder::new()
            .half_close(true)
            .timer(TokioTimer::new())
            .serve_connection(TokioIo::new(stream), answer)
            .await;
    }

    async fn carry(
        &self,
        request: Request<Incoming>,
        upstream: &Upstream,
    ) -> Result<Response<Incoming>, Error> {
        let headers = request.headers();
        refuse_web_pages(|name| headers.get(name).map(HeaderValue::as_bytes))?;
        if self.checks_host && !headers.get(HOST).is_some_and(|host| is_loopback(host.as_bytes())) {
            return Err(Refusal::FromWebPage.into());
        }

        let mut upstream = upstream.lock().await;
        let (requests, isolate) = match &mut *upstream {
            Some(open) if !open.0.is_closed() => open,
            closed => {
                let session = self.attest().await?;
                let isolate = session.peer().clone();
                let (requests, driver) =
                    client::handshake(TokioIo::new(session)).await.map_err(Error::broken)?;
                tokio::spawn(driver);
                closed.insert((requests, isolate))
            }
        };
        if self.service.is_none()
            && let Ok(Route::Put { path }) =
                Route::parse(request.method().as_str(), request.uri().path(), request.uri().query())
        {
            tokio::task::block_in_place(|| {
                self.ledger.claim(&self.policy, isolate.subject(), self.key, &path)
            })?;
        }
        requests.ready().await.map_err(Error::broken)?;
        requests.send_request(request).await.map_err(Error::broken)
    }

    async fn attest(&self) -> Result<Session<TcpStream, Verified>, Error> {
        connection::attest(&self.address, &self.connector, &self.policy, self.service.as_ref())
            .await
    }
}

/// Says at the start what the isolate would say to each connection.
fn check_call(
    policy: &Policy,
    identity: &Identity,
    isolate: &Verified,
    service: &Name,
) -> Result<(), Refusal> {
    let rules = policy
        .programs
        .get(service)
        .ok_or_else(|| Refusal::UnknownProgram { program: service.clone() })?;
    let principal = Roster::of(policy).identify(&identity.public(), isolate.claims().at).cloned();
    let (principal, there) =
        (principal.ok_or(Refusal::UnknownKey { key: identity.id() })?, policy.isolate_of(service));
    if !rules.listen.as_ref().is_some_and(|listen| listen.callers().contains(&principal)) {
        Err(Refusal::Denied { principal, action: Action::Call, target: service.to_string() })
    } else if there != isolate.subject().isolate {
        Err(Refusal::Elsewhere { what: service.to_string(), isolate: there.into() })
    } else {
        Ok(())
    }
}

fn is_loopback(host: &[u8]) -> bool {
    Authority::try_from(host).is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
