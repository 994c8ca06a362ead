//! HTTP over one attested session.

use std::{
    io,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use cloister_attest::{Expected, Verified};
use cloister_channel::{Call, Connector, Session};
use cloister_policy::{Name, Policy};
use cloister_wire::{Refusal, Route};
use http_body_util::{BodyExt, Channel, Either, Empty};
use hyper::{
    Request, Response,
    body::Incoming,
    client::conn::http1::{self, SendRequest},
    header::HOST,
};
use hyper_util::rt::TokioIo;
use serde::de::DeserializeOwned;
use socket2::{SockRef, TcpKeepalive};
use tokio::{net::TcpStream, task::JoinHandle, time::timeout};

use crate::Error;

/// How long dialling and attesting may each take, and a transfer may stand still.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) type Body = Either<Empty<Bytes>, Channel<Bytes, io::Error>>;

pub(crate) struct Connection {
    pub(crate) isolate: Verified,
    requests: SendRequest<Body>,
    driver: JoinHandle<hyper::Result<()>>,
    /// When it last carried a whole answer. `None` while one is outstanding or was abandoned.
    idle_since: Option<Instant>,
}

impl Connection {
    pub(crate) async fn open(
        address: &str,
        connector: &Connector,
        policy: &Policy,
    ) -> Result<Self, Error> {
        Self::over(attest(address, connector, policy, None).await?).await
    }

    /// Its type is what keeps every request off a session whose evidence was not appraised.
    async fn over(session: Session<TcpStream, Verified>) -> Result<Self, Error> {
        let isolate = session.peer().clone();
        let (requests, driver) =
            http1::handshake(TokioIo::new(session)).await.map_err(Error::broken)?;
        Ok(Self {
            isolate,
            requests,
            driver: tokio::spawn(driver),
            idle_since: Some(Instant::now()),
        })
    }

    /// The isolate drops a connection that is idle for twice as long.
    pub(crate) fn is_usable(&self) -> bool {
        self.idle_since.is_some_and(|since| since.elapsed() < PATIENCE)
            && !self.requests.is_closed()
    }

    pub(crate) fn close(&self) {
        self.driver.abort();
    }

    pub(crate) fn mark_idle(&mut self) {
        self.idle_since = Some(Instant::now());
    }

    /// Sends a request, and turns a refusal into an error.
    pub(crate) async fn send(
        &mut self,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, Error> {
        self.idle_since = None;
        self.requests.ready().await.map_err(Error::broken)?;
        let response = self.requests.send_request(request).await.map_err(Error::broken)?;
        match response.status().is_success() {
            true => Ok(response),
            false => Err(read_json::<Refusal>(response).await?.into()),
        }
    }

    pub(crate) async fn call<T: DeserializeOwned>(
        &mut self,
        request: Request<Body>,
    ) -> Result<T, Error> {
        let answer = read_json(self.send(request).await?).await?;
        self.mark_idle();
        Ok(answer)
    }
}

/// Connects, and requires evidence that the other end enforces `policy`. With a `service`, the
/// session leads to that.
pub(crate) async fn attest(
    address: &str,
    connector: &Connector,
    policy: &Policy,
    service: Option<&Name>,
) -> Result<Session<TcpStream, Verified>, Error> {
    let unreachable = |source| Error::Unreachable { address: address.into(), source };
    let stream = dial(address).await.map_err(unreachable)?;
    let attested = timeout(PATIENCE, async {
        let unverified = connector.connect(stream).await?;
        let expected = Expected::of(policy, SystemTime::now().into());
        let Some(service) = service else {
            return Ok(unverified.verify(&expected, None).await?);
        };
        let mut session = unverified
            .call(&expected, None, Call { service: service.clone(), program: None })
            .await?;
        session.receive::<Result<(), Refusal>>().await??;
        Ok(session)
    });
    attested.await.map_err(|elapsed| unreachable(elapsed.into()))?
}

pub(crate) fn request(route: &Route, body: Body) -> Request<Body> {
    let builder =
        Request::builder().method(route.method()).uri(route.target()).header(HOST, "isolate");
    builder.body(body).expect("a route is escaped, and far shorter than the limit of a URI")
}

pub(crate) fn bodiless(route: &Route) -> Request<Body> {
    request(route, Either::Left(Empty::new()))
}

pub(crate) async fn next_chunk(body: &mut Incoming) -> Result<Option<Bytes>, Error> {
    let frame = timeout(PATIENCE, body.frame()).await.map_err(Error::broken)?;
    Ok(frame.transpose().map_err(Error::broken)?.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn read_json<T: DeserializeOwned>(response: Response<Incoming>) -> Result<T, Error> {
    let (mut body, mut json) = (response.into_body(), Vec::new());
    while let Some(chunk) = next_chunk(&mut body).await? {
        json.extend_from_slice(&chunk);
    }
    serde_json::from_slice(&json).map_err(Error::broken)
}

async fn dial(address: &str) -> io::Result<TcpStream> {
    let stream = timeout(PATIENCE, TcpStream::connect(address)).await??;
    stream.set_nodelay(true)?;
    // Waiting for a run can be silent for hours, which firewalls take for a dead connection.
    SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(PATIENCE))?;
    Ok(stream)
}
