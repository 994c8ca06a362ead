//! A relay on loopback that sees what a host sees, and can cut the line.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

pub(crate) struct Wiretap {
    pub(crate) address: String,
    seen: Arc<Mutex<Vec<u8>>>,
}

impl Wiretap {
    /// Each direction of each connection is cut after `limit` bytes.
    pub(crate) fn before(isolate: &str, limit: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let tap =
            Self { address: listener.local_addr().unwrap().to_string(), seen: Arc::default() };
        let (isolate, seen) = (isolate.to_owned(), tap.seen.clone());
        thread::spawn(move || {
            for near in listener.incoming() {
                let (near, far) =
                    (Arc::new(near.unwrap()), Arc::new(TcpStream::connect(&isolate).unwrap()));
                for (from, to, seen) in
                    [(near.clone(), far.clone(), seen.clone()), (far, near, seen.clone())]
                {
                    thread::spawn(move || {
                        let (mut source, mut buffer) = ((&*from).take(limit), [0; 16384]);
                        while let Ok(len @ 1..) = source.read(&mut buffer) {
                            seen.lock().unwrap().extend(&buffer[..len]);
                            let _ = (&*to).write_all(&buffer[..len]);
                        }
                        let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
                    });
                }
            }
        });
        tap
    }

    pub(crate) fn seen(&self) -> Vec<u8> {
        self.seen.lock().unwrap().clone()
    }
}
