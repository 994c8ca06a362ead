//! Takes each connection through TLS, evidence and admission to HTTP.

use std::{convert::Infallible, sync::Arc, time::Duration};

use cloister_channel::{Acceptor, Caller, Lobby};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    Host,
    admission::Admission,
    api,
    instance::Instance,
    kept,
    stall::{Impatient, PATIENCE},
};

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
    async fn converse(
        self: Arc<Self>,
        connection: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Option<()> {
        let greeting = async {
            let unverified = self.acceptor.accept(connection).await.ok()?;
            let caller = unverified
                .answer(&self.instance.prover, self.instance.policy.admits_stock_clients());
            let session = match caller.await.ok()? {
                Caller::Client(session) => session,
                Caller::Applicant(applicant) => {
                    Box::pin(kept::hand_over(self.instance.clone(), applicant)).await;
                    return None;
                }
            };
            match self.admission.seat(session.peer_key(), self.instance.clock.now()) {
                Ok(seat) => Some((session, seat)),
                // Told only now, so that the client knows which isolate and policy turn it away.
                Err(refusal) => {
                    let refuse =
                        service_fn(|_| async { Ok::<_, Infallible>(api::refuse(&refusal)) });
                    let _ = http()
                        .keep_alive(false)
                        .serve_connection(TokioIo::new(session), refuse)
                        .await;
                    None
                }
            }
        };
        let (session, seat) = self.lobby.attend(Box::pin(greeting)).await?;
        let answer = service_fn(|request| {
            let response = api::respond(self.instance.clone(), seat.principal.clone(), request);
            async { Ok::<_, Infallible>(response.await) }
        });
        http().serve_connection(TokioIo::new(session), answer).await.ok()
    }
}

fn http() -> http1::Builder {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).auto_date_header(false);
    builder
}
