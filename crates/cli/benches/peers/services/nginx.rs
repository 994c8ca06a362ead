//! nginx with a worker for each core, and the servers that stand behind it.

use std::{
    net::{TcpListener, TcpStream},
    process::{Command, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};

use crate::world::{Daemon, World, eventually};

pub(super) struct Nginx(pub(super) Daemon);

impl Nginx {
    /// Serves the world's directory over TLS 1.3, under the certificate `nginx.crt`. `server` has more
    /// directives for that, and `upstream` is the address of what they call `behind`.
    pub(super) fn start(world: &World, server: &str, upstream: &str) -> Self {
        let certified = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        world.write("nginx.crt", certified.cert.pem());
        world.write("nginx.key", certified.signing_key.serialize_pem());
        let (address, user) =
            (free_address(), if rustix::process::geteuid().is_root() { "user root;" } else { "" });
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path temporary;"))
            .concat();
        let settings = format!(
            "{user} daemon off; worker_processes auto; pid {address}.pid; events {{}}
            http {{ access_log off; {temporary} keepalive_requests 100000000;
                upstream behind {{ server {upstream}; keepalive 128; keepalive_requests 100000000; }}
                server {{ listen {address} ssl reuseport; root .; ssl_certificate nginx.crt; ssl_certificate_key nginx.key;
                    ssl_protocols TLSv1.3; ssl_session_tickets off; {server} }} }}"
        );
        world.write("nginx.conf", settings);
        Self(listening(
            world
                .tool("/usr/sbin/nginx")
                .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
                .arg(world.path("")),
            address,
        ))
    }
}

impl Drop for Nginx {
    /// Its workers would outlive a kill.
    fn drop(&mut self) {
        let _ =
            (kill_process(Pid::from_child(&self.0.process), Signal::TERM), self.0.process.wait());
    }
}

pub(super) fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

/// Starts `command`, and waits until it listens at `address`.
pub(super) fn listening(command: &mut Command, address: String) -> Daemon {
    let daemon = Daemon { process: command.stdout(Stdio::null()).spawn().unwrap(), address };
    eventually(|| TcpStream::connect(&daemon.address).is_ok());
    daemon
}
