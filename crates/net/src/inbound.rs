//! Connections to a service, whose TLS has been ended and whose caller is known.

use std::{
    convert::Infallible,
    fmt::Display,
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    task::ready,
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{
    Request, Response, StatusCode,
    body::{Frame, Incoming},
    header::{CONTENT_TYPE, HOST, HeaderMap, HeaderName, HeaderValue},
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use crate::{Body, Caller, Callers, Error, Socket, Stream};

/// How long a connection may go without a request.
const IDLE_TIME: Duration = Duration::from_secs(300);
const MAX_HEAD_LEN: usize = 64 << 10;
/// How many connections may wait for the guest to accept them. Later ones wait their turn to join.
const BACKLOG: usize = 128;

/// The connections that wait for a service, whether or not it is running just now.
pub struct Listener {
    /// Who is behind each connection that the guest has.
    pub callers: Arc<Callers>,
    arrivals: mpsc::Sender<Arrival>,
    queue: Mutex<Queue>,
    activity: AtomicU64,
    /// Rises when the guest begins to wait and when it goes on, so it is odd while the guest waits.
    rests: AtomicU64,
}

/// The service has kept a caller waiting to be accepted, or has computed without a break, and has
/// moved no byte for anyone in that time.
#[derive(Debug)]
pub struct Stuck;

/// A connection, and who waits to hear that it has been accepted.
type Arrival = (Socket, oneshot::Sender<()>);

struct Queue {
    arriving: mpsc::Receiver<Arrival>,
    next: Option<Arrival>,
}

impl Listener {
    /// One that nobody has connected to.
    pub fn new() -> Arc<Self> {
        let (arrivals, arriving) = mpsc::channel(BACKLOG);
        Arc::new(Self {
            callers: Arc::default(),
            arrivals,
            queue: Mutex::new(Queue { arriving, next: None }),
            activity: AtomicU64::new(0),
            rests: AtomicU64::new(0),
        })
    }

    /// Offers `stream` to the guest for as long as `patience`, and then carries its bytes until it closes.
    pub async fn attend(
        &self,
        stream: impl Stream,
        caller: Caller,
        patience: Duration,
    ) -> Result<(), Stuck> {
        let ((socket, pump), (accepted, acceptance)) =
            (Socket::with_pump(stream, Some(caller), None, || self.stir()), oneshot::channel());
        let before = self.activity();
        let offer = async {
            self.arrivals.send((socket, accepted)).await.ok()?;
            acceptance.await.ok()
        };
        if timeout(patience, offer).await.is_err() {
            return self.check_moved_since(before);
        }
        let mut pump = pin!(pump);
        loop {
            let (before, rests) = (self.activity(), self.rests.load(Ordering::Relaxed));
            match timeout(patience, &mut pump).await {
                Ok(()) => return Ok(()),
                Err(_) if rests % 2 == 0 && rests == self.rests.load(Ordering::Relaxed) => {
                    self.check_moved_since(before)?
                }
                Err(_) => {}
            }
        }
    }

    /// Is told whenever the guest begins to wait for something, and goes on again.
    pub fn note_rest(&self, is_resting: bool) {
        let rests = self.rests.load(Ordering::Relaxed);
        self.rests.store(rests + u64::from((rests % 2 == 1) != is_resting), Ordering::Relaxed);
    }

    /// A count that rises whenever a connection is accepted, or its bytes move.
    pub fn activity(&self) -> u64 {
        self.activity.load(Ordering::Relaxed)
    }

    /// The next connection, if one is waiting. Its caller goes under `number`.
    pub fn accept(&self, number: u32) -> Option<Socket> {
        let Queue { arriving, next } = &mut *self.queue.lock();
        let mut waiting =
            next.take().into_iter().chain(std::iter::from_fn(|| arriving.try_recv().ok()));
        let socket =
            waiting.find_map(|(socket, accepted)| accepted.send(()).ok().map(|()| socket))?;
        self.callers.note(number, socket.caller()?);
        self.stir();
        Some(socket)
    }

    /// Waits until one is.
    pub async fn acceptable(&self) {
        poll_fn(|cx| {
            let Queue { arriving, next } = &mut *self.queue.lock();
            if next.is_none() {
                *next = ready!(arriving.poll_recv(cx));
            }
            ().into()
        })
        .await
    }

    /// Only the first of several callers to notice gets the error.
    fn check_moved_since(&self, before: u64) -> Result<(), Stuck> {
        self.activity
            .compare_exchange(before, before + 1, Ordering::Relaxed, Ordering::Relaxed)
            .map_or(Ok(()), |_| Err(Stuck))
    }

    fn stir(&self) {
        self.activity.fetch_add(1, Ordering::Relaxed);
    }
}

/// Gives `handle` each request on `stream`, with headers that say who `caller` is, and no others like them.
pub async fn serve_http<F: Future<Output = Response<Body>>>(
    stream: impl Stream,
    caller: &Caller,
    handle: impl Fn(Request<Body>) -> F,
) {
    let facts = caller
        .facts()
        .into_iter()
        .filter_map(|(name, value)| Some((HeaderName::from_static(name), value.try_into().ok()?)));
    let facts: Vec<(_, HeaderValue)> = facts.collect();
    let answer = service_fn(|mut request: Request<Incoming>| {
        let headers = request.headers_mut();
        remove_claims(headers);
        headers.extend(facts.iter().cloned());
        headers.entry(HOST).or_insert(HeaderValue::from_static("localhost"));
        let response = handle(
            request.map(|body| body.map_frame(without_claims).map_err(Error::from).boxed_unsync()),
        );
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut builder = http1::Builder::new();
    // The date would be a clock that the policy may have denied, for a caller that is a program.
    builder
        .half_close(true)
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIME)
        .max_buf_size(MAX_HEAD_LEN)
        .auto_date_header(false);
    // Whatever goes wrong with the connection, its client sees.
    let _ = builder.serve_connection(TokioIo::new(stream), answer).await;
}

/// An answer from the runtime itself.
pub fn plain_response(status: StatusCode, text: impl Display) -> Response<Body> {
    let mut response = Response::new(
        Full::from(format!("cloister: {text}\n")).map_err(|never| match never {}).boxed_unsync(),
    );
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}

/// Frameworks in the manner of CGI read `_` and `.` in a name as `-`.
fn remove_claims(headers: &mut HeaderMap) {
    let claims: Vec<_> =
        headers.keys().filter(|name| name.as_str().starts_with("cloister")).cloned().collect();
    claims.into_iter().for_each(|name| drop(headers.remove(name)));
}

fn without_claims(mut frame: Frame<Bytes>) -> Frame<Bytes> {
    frame.trailers_mut().map(remove_claims);
    frame
}
