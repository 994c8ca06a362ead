//! Answers requests with instances of a `wasi:http` handler.
//!
//! An instance takes one request at a time. It is used again only for the same caller, so that
//! nothing in its memory passes from one to another, and never after it has failed.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    task::{Context, Poll},
    thread,
    time::{Duration, Instant},
};

use bytes::Bytes;
use cloister_net::{Body, Caller, plain_response};
use cloister_policy::Period;
use cloister_wire::{Ending, Outcome};
use http_body_util::BodyExt;
use hyper::{
    Request, Response, StatusCode,
    body::{Frame, SizeHint},
};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, oneshot},
    time::{sleep, timeout},
};
use wasmtime::{Store, UpdateDeadline};
use wasmtime_wasi_http::{
    WasiHttpView,
    p2::bindings::{Proxy, ProxyPre, http::types::Scheme},
};

use crate::{
    CompileError, Guest, Program,
    bounds::{Stop, runtime},
    component::{Fuse, RESOURCES_COST, State, to_wasi},
};

const MAX_INSTANCES: u64 = 128;
/// It takes this many parties, or all of them, to keep every instance busy.
const MAX_SHARES: usize = 4;
/// How long a handler computes before another gets its thread.
const TIME_SLICE: Duration = Duration::from_millis(10);

/// What [`Handlers`] need of whoever starts them.
pub struct Setup {
    /// Gives each instance its world. All should share one quota of memory.
    pub guest: Box<dyn Fn() -> Result<Guest, Ending> + Send + Sync>,
    /// How long a request may go without a byte moving.
    pub patience: Period,
    /// How many parties may call.
    pub parties: usize,
    /// Hears of each instance that fails.
    pub failed: Box<dyn Fn(Outcome) + Send + Sync>,
}

/// A handler that is being served.
pub struct Handlers {
    program: Arc<Program>,
    linked: ProxyPre<State>,
    setup: Setup,
    /// The one that was used last comes last.
    idle: Arc<Mutex<Vec<(Caller, Instance)>>>,
    seats: Semaphore,
    /// The seats that each party may take.
    shares: Mutex<HashMap<String, Arc<Semaphore>>>,
    capacity: usize,
    _ticking: mpsc::Sender<()>,
}

type Instance = (Store<State>, Proxy);

/// A body that tells when it moves, and that breaks off if its handler has left it unfinished.
struct Watched {
    body: Body,
    moved: Arc<AtomicBool>,
    abandoned: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

impl Handlers {
    /// Blocks while it tries one instance, to learn how many the memory has room for.
    pub fn start(program: &Arc<Program>, setup: Setup) -> Result<Arc<Self>, CompileError> {
        let (linked, (ticking, stopped)) = (program.handler()?, mpsc::channel::<()>());
        let engine = program.engine().clone();
        let ticker = thread::Builder::new().name("epochs".into()).spawn(move || {
            while stopped.recv_timeout(TIME_SLICE) == Err(mpsc::RecvTimeoutError::Timeout) {
                engine.increment_epoch();
            }
        });
        ticker.map_err(|error| CompileError::Engine(error.to_string()))?;
        let (program, idle, seats) = (program.clone(), Arc::default(), Semaphore::new(0));
        let mut handlers = Self {
            program,
            linked,
            setup,
            idle,
            seats,
            shares: Mutex::default(),
            capacity: 1,
            _ticking: ticking,
        };

        let trial = runtime().block_on(async {
            timeout(handlers.setup.patience.duration(), handlers.instantiate()).await
        });
        if let Ok(Ok((store, _))) = trial {
            // Half of the memory is left for them to grow into.
            let limiter = &store.data().limiter;
            let each = (2 * limiter.used()).max(RESOURCES_COST);
            handlers.capacity = (limiter.limit().0 / each).clamp(1, MAX_INSTANCES) as usize;
        }
        handlers.seats.add_permits(handlers.capacity);
        Ok(Arc::new(handlers))
    }

    /// The handler runs to its end even if the caller hangs up, so that it is not cut off at a
    /// point of the caller's choosing.
    pub async fn handle(self: Arc<Self>, caller: Caller, request: Request<Body>) -> Response<Body> {
        let (answer, answered) = oneshot::channel();
        runtime().spawn(self.work(caller, request, answer));
        answered.await.unwrap_or_else(|_| {
            plain_response(StatusCode::INTERNAL_SERVER_ERROR, "the service has failed")
        })
    }

    async fn work(
        self: Arc<Self>,
        caller: Caller,
        request: Request<Body>,
        answer: oneshot::Sender<Response<Body>>,
    ) {
        let size = self.capacity.div_ceil(self.setup.parties.clamp(1, MAX_SHARES));
        let share = self
            .shares
            .lock()
            .entry(caller.party())
            .or_insert_with(|| Semaphore::new(size).into())
            .clone();
        let seating = async { (share.acquire().await, self.seats.acquire().await) };
        let Ok(_seat) = timeout(self.setup.patience.duration(), seating).await else {
            return drop(
                answer.send(plain_response(StatusCode::SERVICE_UNAVAILABLE, "the service is busy")),
            );
        };
        let (started, moved, (_working, ended)) =
            (Instant::now(), Arc::new(AtomicBool::new(false)), oneshot::channel::<()>());
        let (response, mut unanswered) = (Arc::new(Mutex::new(None)), Some((answer, ended)));
        let request = request
            .map(|body| Watched { body, moved: moved.clone(), abandoned: None }.boxed_unsync());
        let mut call = pin!(self.call(caller, request, response.clone()));
        // The head goes out only when the handler waits or ends, and so most often with its body.
        let call = poll_fn(|cx| {
            let result = call.as_mut().poll(cx);
            if let Some((response, (answer, ended))) =
                response.lock().take().and_then(|it: Response<Body>| Some((it, unanswered.take()?)))
            {
                let abandoned = Box::pin(async {
                    let _ = ended.await;
                    sleep(Duration::from_secs(1)).await
                });
                moved.store(true, Ordering::Relaxed);
                let _ = answer.send(response.map(|body| {
                    Watched { body, moved: moved.clone(), abandoned: Some(abandoned) }
                        .boxed_unsync()
                }));
            }
            result
        });
        let result = tokio::select! {
            biased;
            result = call => result,
            stop = self.watch(&moved) => Err(stop.into()),
        };

        if let Err(ending) = result {
            if let (Ending::TimeLimit(_), Some((answer, _))) = (&ending, unanswered) {
                let _ = answer.send(plain_response(
                    StatusCode::GATEWAY_TIMEOUT,
                    "the service did not answer in time",
                ));
            }
            (self.setup.failed)(Outcome {
                ending,
                milliseconds: started.elapsed().as_millis() as u64,
                memory: 0,
            });
        }
    }

    /// Ends when the request is stuck, or has used up the time that a run has.
    async fn watch(&self, moved: &AtomicBool) -> Stop {
        const LOOKS: u32 = 8;
        let (started, mut still) = (Instant::now(), 0);
        let limit = self.program.options().time_limit;
        while still < LOOKS {
            let left = limit
                .map_or(Duration::MAX, |limit| limit.duration().saturating_sub(started.elapsed()));
            sleep(left.min(self.setup.patience.duration() / LOOKS)).await;
            if let Some(limit) = limit.filter(|limit| started.elapsed() >= limit.duration()) {
                return Stop::TimeLimit(limit);
            }
            still = if moved.swap(false, Ordering::Relaxed) { 0 } else { still + 1 };
        }
        Stop::TimeLimit(self.setup.patience)
    }

    async fn call(
        &self,
        caller: Caller,
        request: Request<Body>,
        response: Arc<Mutex<Option<Response<Body>>>>,
    ) -> Result<(), Ending> {
        let (mut store, proxy) = match self.take_idle(&caller) {
            Some(instance) => instance,
            None => self.instantiate().await?,
        };
        store.set_epoch_deadline(1);
        let mut http = store.data_mut().http();
        let Ok(request) = http.new_incoming_request(Scheme::Https, request.map(to_wasi)) else {
            *response.lock() =
                Some(plain_response(StatusCode::BAD_REQUEST, "the request is malformed"));
            return Ok(());
        };
        let fuse = Fuse::new();
        let reader = fuse.reader();
        let out = http.new_response_outparam_from_callback(move |given| {
            *response.lock() = given.ok().map(|it| it.map(reader))
        });
        let called = async {
            proxy.wasi_http_incoming_handler().call_handle(&mut store, request, out?).await
        }
        .await;
        called.map_err(|error| self.program.ending(&error, store.data().limiter.limit()))?;
        fuse.defuse();
        let (room, mut idle) = (store.data().limiter.limit().0 / 2, self.idle.lock());
        idle.push((caller, (store, proxy)));
        // The rest is for those at work, and for native modules.
        let mut held: u64 = idle.iter().map(|(_, (store, _))| store.data().limiter.used()).sum();
        while held > room && idle.len() > 1 {
            held -= idle.remove(0).1.0.data().limiter.used();
        }
        Ok(())
    }

    /// Where there is none for `caller`, it makes room for a new one.
    fn take_idle(&self, caller: &Caller) -> Option<Instance> {
        let mut idle = self.idle.lock();
        if let Some(index) = idle.iter().rposition(|(known, _)| known == caller) {
            return Some(idle.remove(index).1);
        }
        let evicted = (idle.len() > self.seats.available_permits()).then(|| idle.remove(0));
        drop((idle, evicted));
        None
    }

    async fn instantiate(&self) -> Result<Instance, Ending> {
        let mut store = State::store(self.program.engine(), (self.setup.guest)()?, self.capacity);
        store.set_epoch_deadline(1);
        let idle = Arc::downgrade(&self.idle);
        store.data_mut().limiter.relieve =
            Box::new(move || idle.upgrade().iter().for_each(|idle| idle.lock().clear()));
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });
        match self.linked.instantiate_async(&mut store).await {
            Ok(proxy) => Ok((store, proxy)),
            Err(error) => Err(self.program.ending(&error, store.data().limiter.limit())),
        }
    }
}

impl hyper::body::Body for Watched {
    type Data = Bytes;
    type Error = cloister_net::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(cx);
        if frame.is_ready() {
            self.moved.store(true, Ordering::Relaxed);
        } else if self
            .abandoned
            .take_if(|abandoned| abandoned.as_mut().poll(cx).is_ready())
            .is_some()
        {
            return Poll::Ready(Some(Err(cloister_net::Error::Io(
                std::io::ErrorKind::ConnectionAborted,
            ))));
        }
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
