//! Takes each connection through TLS, evidence and admission, to HTTP or to a service.

use std::{convert::Infallible, sync::Arc, time::Duration};

use cloister_channel::{Acceptor, Arrival, Lobby, PeerKey, Session};
use cloister_net::{Caller, Stream};
use cloister_policy::{Listen, Name};
use cloister_wire::Refusal;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};

use crate::{
    Host,
    admission::{Admission, Seat},
    api,
    instance::Instance,
    kept,
    services::Service,
    stall::{Impatient, PATIENCE},
};

/// The service that a connection is for, unless it is for the isolate's own requests.
type Call = Option<(Arc<Service>, Caller)>;
type Admitted = Result<(Seat, Call), Refusal>;
type Welcome = (Box<dyn Stream>, Seat, Call);

struct Server {
    instance: Arc<Instance>,
    acceptor: Acceptor,
    admission: Admission,
    lobby: Lobby,
}

pub(crate) async fn serve(
    host: Arc<impl Host>,
    instance: Arc<Instance>,
    acceptor: Acceptor,
) -> Infallible {
    let admission = Admission::new(&instance.policy);
    let server = Arc::new(Server { instance, acceptor, admission, lobby: Lobby::default() });
    loop {
        match host.accept().await {
            Ok(connection) => {
                drop(tokio::spawn(server.clone().converse(Impatient::new(connection))))
            }
            // Out of descriptors, most likely, until a deadline frees some.
            Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
        }
    }
}

impl Server {
    /// A connection's failure is the peer's business, and is reported to no one.
    async fn converse(self: Arc<Self>, connection: impl Stream) -> Option<()> {
        let (stream, seat, call) = self.lobby.attend(Box::pin(self.greet(connection))).await?;
        if let Some((service, caller)) = call {
            service.attend(self.instance.clone(), stream, caller).await;
            return Some(());
        }
        let answer = service_fn(|request| {
            let response = api::respond(self.instance.clone(), seat.holder.clone(), request);
            async { Ok::<_, Infallible>(response.await) }
        });
        Box::pin(http().serve_connection(TokioIo::new(stream), answer)).await.ok()
    }

    /// A refusal comes only after the evidence, so that the client knows who turns it away.
    async fn greet(&self, connection: impl Stream) -> Option<Welcome> {
        let (instance, unverified) = (&self.instance, self.acceptor.accept(connection).await.ok()?);
        match unverified
            .answer(&instance.prover, &instance.policy, instance.clock.now())
            .await
            .ok()?
        {
            Arrival::Applicant(applicant) => {
                Box::pin(kept::hand_over(instance.clone(), applicant)).await.and(None)
            }
            Arrival::Program(session, service, program) => {
                let admitted = self
                    .admission
                    .seat_program(session.peer(), &program)
                    .and_then(|seat| self.connect(seat, Caller::Program(program), &service));
                tell(*session, admitted).await
            }
            Arrival::Client(session, Some(service)) => {
                let admitted = self.admit(session.peer_key(), Some(&service));
                tell(session, admitted).await
            }
            Arrival::Client(session, service) | Arrival::Stock(session, service) => match self
                .admit(session.peer_key(), service.as_ref())
            {
                Ok((seat, call)) => Some((Box::new(session), seat, call)),
                // What a socket's client speaks is not known.
                Err(_)
                    if service.is_some_and(|it| {
                        matches!(instance.policy.programs[&it].listen, Some(Listen::Socket(_)))
                    }) =>
                {
                    None
                }
                Err(refusal) => {
                    let refuse =
                        service_fn(|_| async { Ok::<_, Infallible>(api::refuse(&refusal)) });
                    Box::pin(
                        http().keep_alive(false).serve_connection(TokioIo::new(session), refuse),
                    )
                    .await
                    .ok()
                    .and(None)
                }
            },
        }
    }

    fn admit(&self, key: &PeerKey, service: Option<&Name>) -> Admitted {
        let seat = self.admission.seat(key, self.instance.clock.now())?;
        let caller = Caller::Principal(seat.holder.clone(), key.id());
        match service {
            Some(service) => self.connect(seat, caller, service),
            None => Ok((seat, None)),
        }
    }

    fn connect(&self, seat: Seat, caller: Caller, service: &Name) -> Admitted {
        Ok((seat, Some((self.instance.services.admit(&caller, service)?, caller))))
    }
}

/// Tells a caller that asked for a service whether it may.
async fn tell<Peer: Send + Unpin + 'static>(
    mut session: Session<impl Stream, Peer>,
    admitted: Admitted,
) -> Option<Welcome> {
    session.send(&admitted.as_ref().map(drop)).await.ok()?;
    admitted.ok().map(|(seat, call)| (Box::new(session) as _, seat, call))
}

fn http() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).auto_date_header(false);
    builder
}
