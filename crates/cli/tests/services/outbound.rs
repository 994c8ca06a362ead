//! What a program can reach, and what it cannot.

use crate::{
    calling::handler,
    peers::Peer,
    world::{CLOISTER, Ran, World, finish, guest, status_field},
};

/// Places in WASI's `error-code`.
const BAD_CERTIFICATE: &str = "error 13";
const DENIED: &str = "error 15";

fn fetcher(peer: &Peer, grant: &str) -> World {
    World::providing(&handler(
        "web",
        &format!("connect = ['{grant}']\nroots = ['''{}''']", peer.root),
    ))
}

/// Has a preview 1 program write `text` to a socket.
fn dial(world: &World, flags: &str, to: &str, text: &str) -> Ran {
    world.write("sent", text);
    world.run(&format!(
        "run --dir . {flags} {} call connect/{to} sent",
        guest("caller.wasm").display()
    ))
}

#[test]
fn requests_stay_within_the_host_and_the_prefix() {
    let (peer, other) = (Peer::https(), Peer::https());
    let host = format!("localhost:{}", peer.port);
    let world = fetcher(&peer, &format!("https://{host}/v1"));
    let door = world.door("acme", "web");
    for scheme in ["https", "http"] {
        assert!(
            door.get(&format!("/{scheme}/{host}/v1/a?b=c"))
                .starts_with(&format!("GET /v1/a?b=c HTTP/1.1\r\nhost: {host}\r\n"))
        );
    }
    assert!(door.get(&format!("/https/{host}/v1/moved")).contains("\n302, "));
    for path in [
        "/elsewhere",
        "/v1elsewhere",
        "/v1/../elsewhere",
        "/v1/%2e%2e/elsewhere",
        "/v1/..%2felsewhere",
        "//v1/elsewhere",
    ] {
        assert_eq!(door.get(&format!("/https/{host}{path}")), DENIED, "{path}");
    }
    for host in [
        format!("localhost:{}", other.port),
        format!("127.0.0.1:{}", peer.port),
        format!("elsewhere@{host}"),
    ] {
        assert_eq!(door.get(&format!("/https/{host}/v1/")), DENIED, "{host}");
    }
    assert!(!peer.heard().contains("elsewhere") && other.heard().is_empty(), "{}", peer.heard());
}

#[test]
fn nothing_is_sent_to_a_server_that_the_roots_do_not_vouch_for() {
    let (peer, other) = (Peer::https(), Peer::https());
    for (host, roots) in [
        ("localhost", format!("'''{}'''", other.root)),
        ("localhost", String::new()),
        ("127.0.0.1", format!("'''{}'''", peer.root)),
    ] {
        let world = World::providing(&handler(
            "web",
            &format!("connect = ['https://{host}:{}']\nroots = [{roots}]", peer.port),
        ));
        assert_eq!(
            world.door("acme", "web").get(&format!("/https/{host}:{}/", peer.port)),
            BAD_CERTIFICATE
        );
    }
    assert_eq!(peer.heard(), "(connected)\n".repeat(3));
}

#[test]
fn https_is_never_sent_in_the_clear() {
    let peer = Peer::http();
    let world = World::providing(&handler(
        "web",
        &format!("connect = ['insecure_tcp://127.0.0.0/8:{}']", peer.port),
    ));
    let door = world.door("acme", "web");
    assert_eq!(
        (door.get(&format!("/https/127.0.0.1:{}/", peer.port)), peer.heard()),
        (DENIED.into(), String::new())
    );
    assert!(door.get(&format!("/http/127.0.0.1:{}/", peer.port)).contains("\n200, "));
}

#[test]
fn a_large_body_streams_through_little_memory() {
    let peer = Peer::https();
    let world = fetcher(&peer, &format!("https://localhost:{}", peer.port));
    let (door, peak) = (world.door("acme", "web"), || {
        status_field(&world.isolate_process(), "VmHWM").unwrap().parse::<u64>().unwrap()
    });
    door.get(&format!("/https/localhost:{}/", peer.port));
    let before = peak();
    assert!(
        door.get(&format!("/https/localhost:{}/big", peer.port)).ends_with("200, 67108864 bytes")
    );
    assert!(peak() - before < 16 << 10, "{before} KiB became {}", peak());
}

#[test]
fn plain_http_on_a_socket_is_checked_and_sent_over_tls() {
    let (peer, world) = (Peer::https(), World::empty());
    world.write("root.pem", &peer.root);
    let host = format!("localhost:{}", peer.port);
    let send = |text: &str| {
        dial(&world, &format!("--connect https://{host}/v1 --connect-root root.pem"), &host, text)
            .ok()
            .stdout
    };
    assert!(
        send("GET /v1/a HTTP/1.1\r\nHost: elsewhere\r\n\r\n").contains(&format!("host: {host}"))
    );
    assert!(send("GET https://elsewhere/v1/b HTTP/1.1\r\n\r\n").contains("GET /v1/b HTTP/1.1"));
    let smuggled = "GET /elsewhere HTTP/1.1\r\n\r\n";
    assert!(send(&format!("GET /v1/c HTTP/1.1\r\n\r\n{smuggled}")).contains("403 Forbidden"));
    for text in [
        "CONNECT elsewhere:443 HTTP/1.1\r\n\r\n",
        "GET /v1/ HTTP/1.1\r\nX-Original-URL: /elsewhere\r\n\r\n",
        "OPTIONS * HTTP/1.1\r\n\r\n",
    ] {
        assert!(send(text).starts_with("HTTP/1.1 403"), "{text}");
    }
    assert!(send("\x16\x03\x01 elsewhere\r\n\r\n").starts_with("HTTP/1.1 400"));
    // This server reads no bodies, so it would take one for the next request.
    send(&format!("GET /v1/d HTTP/1.1\r\nContent-Length: {}\r\n\r\n{smuggled}", smuggled.len()));
    assert!(!peer.heard().contains("elsewhere"), "{}", peer.heard());
}

#[test]
fn an_answer_that_is_cut_short_is_an_error_and_one_that_is_given_up_on_is_let_go() {
    let (peer, world) = (Peer::https(), World::empty());
    world.write("root.pem", &peer.root);
    let host = format!("localhost:{}", peer.port);
    let flags = format!("--connect https://{host} --connect-root root.pem");
    dial(&world, &flags, &host, "GET /cut HTTP/1.0\r\n\r\n").fails(1, "Connection aborted");
    let chunked = "GET / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n";
    dial(&world, &flags, &host, chunked)
        .ok()
        .prints("transfer-encoding: chunked")
        .prints("connection: close");

    let code = format!(
        "import http.client, time\nweb = http.client.HTTPConnection('{host}')\nweb.request('GET', '/silent'); web.close()\n\
         for _ in range(60):\n time.sleep(0.5)\n if open('/w/done').read(): break"
    );
    world.write("done", "");
    std::thread::scope(|scope| {
        let running = scope.spawn(|| world.python(&format!("--dir .::/w {flags}"), &code).ok());
        while !peer.heard().contains("(closed)") {
            assert!(!running.is_finished());
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        assert!(!running.is_finished());
        world.write("done", "yes");
    });
}

#[test]
fn sockets_lead_only_where_they_are_granted() {
    let (wrapped, raw, world, hello) =
        (Peer::https(), Peer::http(), World::empty(), "hello\r\n\r\n");
    world.write("root.pem", &wrapped.root);
    let (tls, tcp) = (format!("localhost:{}", wrapped.port), format!("127.0.0.1:{}", raw.port));
    dial(&world, "", &tcp, hello).fails(1, "No such file");
    dial(&world, &format!("--connect tls://{tls}"), &tcp, hello).fails(1, "Permission denied");
    dial(&world, &format!("--connect insecure_udp://{tcp}"), &tcp, hello)
        .fails(1, "Permission denied");
    dial(&world, &format!("--connect tls://{tls}"), &tls, hello).fails(1, "Connection aborted");
    assert_eq!((raw.heard(), wrapped.heard()), (String::new(), "(connected)\n".into()));
    dial(&world, &format!("--connect tls://{tls} --connect-root root.pem"), &tls, hello)
        .ok()
        .prints(hello);
    dial(&world, &format!("--connect insecure_tcp://{tcp}"), &tcp, hello).ok().prints(hello);
}

#[test]
fn pythons_own_sockets_work_within_the_grants() {
    let (web, echo, other, world) = (Peer::https(), Peer::udp(), Peer::udp(), World::empty());
    world.write("root.pem", &web.root);
    let flags = format!(
        "--connect https://localhost:{} --connect insecure_udp://127.0.0.1:{} --connect-root root.pem",
        web.port, echo.port
    );
    let code = format!(
        "import http.client, socket\n\
         web = http.client.HTTPConnection('localhost', {})\n\
         for path in '/a', '/big': web.request('GET', path); print(len(web.getresponse().read()) > 1 << 20)\n\
         udp = socket.socket(type=socket.SOCK_DGRAM)\n\
         udp.sendto(b'ping', ('127.0.0.1', {})); print(udp.recv(9))\n\
         for way in lambda: udp.sendto(b'x', ('127.0.0.1', {})), lambda: socket.create_connection(('127.0.0.1', {0})), lambda: socket.create_server(('0.0.0.0', 80)):\n \
           try: way()\n \
           except PermissionError: print('denied')",
        web.port, echo.port, other.port
    );
    assert_eq!(
        world.python(&flags, &code).ok().stdout,
        "False\nTrue\nb'ping'\ndenied\ndenied\ndenied\n"
    );
    assert_eq!(other.heard(), "");
}

/// The resolver is in a network namespace of the test's own, and refuses every query.
#[test]
fn only_names_from_the_grants_reach_the_resolver() {
    let world = World::empty();
    world.write("resolv.conf", "nameserver 127.0.0.1\n");
    let resolver = "import fcntl, socket, struct, subprocess, sys, threading\n\
        dns = socket.socket(type=socket.SOCK_DGRAM)\n\
        fcntl.ioctl(dns, 0x8914, struct.pack('16sH22x', b'lo', 1))\n\
        dns.bind(('127.0.0.1', 53))\n\
        def serve():\n \
          while True: query, peer = dns.recvfrom(512); print(query, flush=True); dns.sendto(query[:2] + b'\\x81\\x83' + query[4:], peer)\n\
        threading.Thread(target=serve, daemon=True).start()\n\
        subprocess.run('mount --bind resolv.conf /etc/resolv.conf'.split(), check=True)\n\
        subprocess.run(sys.argv[1:], check=True)";
    let code = "import socket\n\
        for name in 'secret.granted.test', 'secret.test', 'granted.test':\n \
          try: socket.create_connection((name, 443))\n \
          except OSError as error: print(type(error).__name__)";
    let mut command = world.tool("unshare");
    command
        .env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR"))
        .args(["-rmn", "python3", "-c", resolver, CLOISTER]);
    let seen = finish(
        command
            .args(["run", "--connect", "tls://granted.test:443"])
            .arg(guest("python.wasm"))
            .arg(code),
    )
    .ok()
    .stdout;
    assert!(
        seen.contains("granted")
            && !seen.contains("secret")
            && seen.matches("gaierror").count() == 2,
        "{seen}"
    );
}

#[test]
fn wrong_grants_are_explained_and_right_ones_are_drafted() {
    let (world, probe) = (World::empty(), guest("probe.wasm").display().to_string());
    world.run(&format!("run --connect http://example.com {probe}")).fails(2, "insecure_tcp://");
    world
        .run(&format!("run --connect https://a.test --connect tls://a.test:443 {probe}"))
        .fails(2, "share a host and a port");
    world.write("root.pem", "nothing");
    world
        .run(&format!("run --connect https://a.test --connect-root root.pem {probe}"))
        .fails(2, "in PEM");
    world.run(&format!("run --connect https://A.test:443/v1/ --module hash --draft-policy cloister.toml {probe}")).ok();
    world.run("policy explain").ok().prints("https://a.test/v1").prints("hash");
}
