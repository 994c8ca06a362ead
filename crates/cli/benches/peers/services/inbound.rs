//! Stock clients that call a service.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::AsyncBufReadExt;

use super::{
    load::{Target, exchange, runtime},
    nginx::{Nginx, free_address, listening},
};
use crate::{
    calling::{greeter, handler},
    table::{Row, medians},
    world::{Daemon, World, guest, repository, status_field},
};

const HELLO: &str = "GET /hello HTTP/1.1\r\nHost: localhost\r\n\r\n";
/// nginx asks for the client's certificate too.
const MUTUAL: &str = "ssl_verify_client optional_no_ca;";
const IDLE: usize = 10_000;

pub(super) fn requests() -> Vec<Row> {
    let (world, _authority) = certified();
    let peer = |flags: &str| {
        let (address, mut command) =
            (free_address(), world.tool(repository().join("target/tools/bin/wasmtime")));
        command
            .args(format!("serve -S cli --addr {address} {flags}").split_whitespace())
            .arg(guest("handler.wasm"));
        let wasmtime = listening(command.stderr(std::process::Stdio::null()), address);
        let proxy = "location / { proxy_pass http://behind; proxy_http_version 1.1; proxy_set_header Connection ''; }";
        let nginx = Nginx::start(&world, &format!("{MUTUAL} {proxy}"), &wasmtime.address);
        (Target::new(&world, &nginx.0.address, "localhost".into(), "nginx.crt"), nginx, wasmtime)
    };
    let (ours, usual, reusing) =
        (target(&world, "web"), peer(""), peer("--max-instance-reuse-count 100000000"));
    let row = |clients| {
        let [ours, usual, reusing] = medians(5, || {
            [&ours, &usual.0, &reusing.0].map(|target| target.rate(clients, true, HELLO, 6))
        });
        let row = || {
            Row::new(format!("Small handler, keep-alive, {clients} at a time"), ours, "requests/s")
        };
        [
            row().beside("nginx and `wasmtime serve`", usual).speedup_of(2.0),
            row().beside("the same, reusing instances", reusing).speedup_of(1.0),
        ]
    };
    [1, 64].into_iter().flat_map(row).collect()
}

pub(super) fn connections() -> Vec<Row> {
    let ((world, _authority), body) = (certified(), ".".repeat(16 << 10));
    world.write("echo", &body);
    let peer = |server| {
        let nginx = Nginx::start(&world, server, "127.0.0.1:1");
        (Target::new(&world, &nginx.0.address, "localhost".into(), "nginx.crt"), nginx)
    };
    let (ours, mutual, anonymous) = (target(&world, "web"), peer(MUTUAL), peer(""));
    let request = format!(
        "GET /echo HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let [ours, mutual, anonymous] = medians(5, || {
        [&ours, &mutual.0, &anonymous.0].map(|target| target.rate(16, false, &request, body.len()))
    });
    let row = || Row::new("New TLS connections, 16 KiB each way", ours, "connections/s");
    vec![
        row().beside("nginx", mutual).speedup_of(0.8),
        row().beside("nginx, without client certificates", anonymous).speedup_of(0.8),
    ]
}

pub(super) fn idle() -> Vec<Row> {
    let descriptors = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: descriptors, maximum: descriptors }).unwrap();
    let row = |(service, kind)| {
        let (world, _authority) = certified();
        let (target, process) = (target(&world, service), world.isolate_process());
        let resident = || status_field(&process, "VmRSS").unwrap().parse::<f64>().unwrap();
        let (before, mut held) = (resident(), Vec::new());
        runtime().block_on(async {
            for _ in 0..IDLE {
                let mut connection = target.connect().await;
                match service {
                    "web" => assert_eq!(exchange(&mut connection, HELLO).await, 6),
                    _ => assert!(connection.fill_buf().await.unwrap().starts_with(b"acme")),
                }
                held.push(connection);
            }
            Row::new(
                format!("Each of 10,000 idle connections to {kind}"),
                (resident() - before) / IDLE as f64,
                "KiB",
            )
            .under(50.0)
        })
    };
    [("web", "a handler"), ("line", "a socket")].map(row).into()
}

fn certified() -> (World, Daemon) {
    let mut world = World::empty();
    let key = world.run("authority init").ok().stdout;
    let authority = world.daemon("authority serve --listen 127.0.0.1:0", "authority.log");
    world.agree(&format!(
        "authority.key = '{}'\nlimits.connections = 20000\n{}{}",
        key.trim(),
        handler("web", ""),
        greeter("line", "")
    ));
    world.serve_with(&format!("--authority {}", authority.address));
    world.provide_all("");
    (world, authority)
}

fn target(world: &World, service: &str) -> Target {
    Target::new(
        world,
        &world.address,
        format!("{service}.{}", world.policy().dns_name()),
        "authority/root.crt",
    )
}
