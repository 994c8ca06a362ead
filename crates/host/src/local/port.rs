//! A plain port of this machine, at which a local run is called.

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use cloister_net::{Caller, Listener, serve_http};
use cloister_policy::Period;
use cloister_wasm::{Handlers, runtime};
use tokio::net::{TcpListener, TcpStream};

/// Where a service is to listen, and who hears how it fares.
#[derive(Clone, Debug)]
pub struct Listen {
    /// A host and a port.
    pub address: String,
    /// How long a request may go without a byte moving.
    pub patience: Period,
    /// Hears the port once it takes calls.
    pub ready: fn(SocketAddr),
    /// Hears how a handler has failed.
    pub failed: fn(&cloister_wire::Ending),
}

pub(super) struct Port(TcpListener);

impl Port {
    pub(super) fn open(listen: &Listen) -> io::Result<Self> {
        let listener = runtime().block_on(TcpListener::bind(&listen.address))?;
        listener.local_addr().map(listen.ready).map(|()| Self(listener))
    }

    /// Gives its requests to `handlers`, for ever.
    pub(super) fn serve(self, handlers: &Arc<Handlers>) -> ! {
        let handlers = handlers.clone();
        runtime().block_on(self.accept(move |stream| {
            let handlers = handlers.clone();
            async move {
                serve_http(stream, &Caller::Local, |request| {
                    handlers.clone().handle(Caller::Local, request)
                })
                .await
            }
        }))
    }

    /// Gives its connections to `listener`, in the background.
    pub(super) fn feed(self, listener: Arc<Listener>, patience: Period) {
        runtime().spawn(self.accept(move |stream| {
            let listener = listener.clone();
            async move { drop(listener.attend(stream, Caller::Local, patience.duration()).await) }
        }));
    }

    async fn accept<F: Future<Output = ()> + Send + 'static>(
        self,
        attend: impl Fn(TcpStream) -> F,
    ) -> ! {
        loop {
            match self
                .0
                .accept()
                .await
                .and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream))
            {
                Ok(stream) => drop(tokio::spawn(attend(stream))),
                // Out of descriptors, most likely.
                Err(_) => tokio::time::sleep(Duration::from_millis(10)).await,
            }
        }
    }
}
