//! Servers on loopback that stand for the world outside, and note all that they are sent.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, UdpSocket},
    sync::{Arc, Mutex},
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

pub(crate) struct Peer {
    pub(crate) port: u16,
    /// Its certificate, for the name `localhost`.
    pub(crate) root: String,
    heard: Arc<Mutex<String>>,
}

impl Peer {
    /// Answers each request with its head. `/moved` is a redirect, `/big` is 64 MiB, `/cut` ends
    /// as if the host had cut it, and `/silent` gets no answer.
    pub(crate) fn https() -> Self {
        Self::start(true)
    }

    pub(crate) fn http() -> Self {
        Self::start(false)
    }

    /// Sends each datagram back.
    pub(crate) fn udp() -> Self {
        let (socket, heard) =
            (UdpSocket::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<String>>::default());
        let peer = Self {
            port: socket.local_addr().unwrap().port(),
            root: String::new(),
            heard: heard.clone(),
        };
        thread::spawn(move || {
            let mut buffer = [0; 1024];
            while let Ok((len, from)) = socket.recv_from(&mut buffer) {
                heard.lock().unwrap().push_str(&String::from_utf8_lossy(&buffer[..len]));
                socket.send_to(&buffer[..len], from).unwrap();
            }
        });
        peer
    }

    pub(crate) fn heard(&self) -> String {
        self.heard.lock().unwrap().clone()
    }

    fn start(encrypts: bool) -> Self {
        let certified = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = PrivateKeyDer::try_from(certified.signing_key.serialize_der()).unwrap();
        let config = ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        )
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![certified.cert.der().clone()], key);
        let (config, listener) =
            (Arc::new(config.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
        let peer = Self {
            port: listener.local_addr().unwrap().port(),
            root: certified.cert.pem(),
            heard: Arc::default(),
        };
        let heard = peer.heard.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (heard, tls) = (heard.clone(), ServerConnection::new(config.clone()).unwrap());
                heard.lock().unwrap().push_str("(connected)\n");
                thread::spawn(move || {
                    if !encrypts {
                        return answer(stream, &heard);
                    }
                    let mut stream = StreamOwned::new(tls, stream);
                    answer(&mut stream, &heard)?;
                    stream.conn.send_close_notify();
                    stream.flush()
                });
            }
        });
        peer
    }
}

fn answer(stream: impl Read + Write, heard: &Mutex<String>) -> std::io::Result<()> {
    let (mut stream, mut head) = (BufReader::new(stream), String::new());
    let mut is_last = false;
    while !is_last && stream.read_line(&mut head)? > 0 {
        if head.ends_with("\r\n\r\n") {
            let head = std::mem::take(&mut head);
            heard.lock().unwrap().push_str(&head);
            is_last = head.contains("connection: close");
            if head.contains("/cut") {
                write!(stream.get_mut(), "HTTP/1.0 200 OK\r\n\r\nthe first half")?;
                return stream.get_mut().flush().and(Err(std::io::ErrorKind::Interrupted.into()));
            } else if head.contains("/silent") {
                return stream
                    .read(&mut [0])
                    .map(|_| ())
                    .or(Ok(()))
                    .inspect(|()| heard.lock().unwrap().push_str("(closed)"));
            }
            let status = if head.contains("/moved") {
                "302 Found\r\nlocation: /elsewhere"
            } else {
                "200 OK"
            };
            let body = if head.contains("/big") { ".".repeat(64 << 20) } else { head };
            write!(
                stream.get_mut(),
                "HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )?;
        }
    }
    Ok(())
}
