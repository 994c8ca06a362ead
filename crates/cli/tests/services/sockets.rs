//! Services that take sockets.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use crate::{
    calling::greeter,
    site::Site,
    world::{World, finish, guest},
};

const LOGGED: &str =
    "stderr = '/log'\n[files]\n'/log'.readers = ['acme']\n[limits]\nrequest = '1s'\n";

#[test]
fn each_connection_comes_with_its_caller() {
    let world = World::providing(&greeter("line", ""));
    let (acme, globex) = (world.door("acme", "line"), world.door("globex", "line"));
    let mut first = &acme.open();
    let mut idle = BufReader::new(first).lines();
    assert_eq!(idle.next().unwrap().unwrap(), "acme");
    assert_eq!(globex.say("echo hi\n"), format!("globex\n{}\nhi\n", world.identity("globex").id()));
    let mut later = BufReader::new(globex.open()).lines();
    assert_eq!(later.next().unwrap().unwrap(), "globex");
    first.write_all(b"who\n").unwrap();
    assert_eq!(idle.nth(1).unwrap().unwrap(), "acme");
    assert!(acme.say("cat /dev/cloister/connect/localhost:1\n").contains("No such file"));
}

#[test]
fn a_browser_gets_nothing_through_to_a_socket() {
    let world = World::providing(&greeter("line", ""));
    let door = world.door("acme", "line");
    assert!(
        !door
            .say("POST / HTTP/1.1\r\nHost: localhost\r\nSec-Fetch-Site: cross-site\r\n\r\n")
            .contains("POST")
    );
    assert!(world.read("connect.log").contains("a web page made this request"));
    assert!(door.say("POST / HTTP/1.1\r\nHost: localhost\r\n\r\n").contains("POST: "));
}

#[test]
fn a_service_that_crashes_or_sticks_is_started_again_with_its_files() {
    let world = World::providing(&greeter("line", LOGGED));
    let door = world.door("acme", "line");
    door.say("crash\n");
    assert!(door.say("echo back\n").ends_with("back\n"));
    world.by("acme", "status").ok().prints("crashed");

    let mut idle = door.open();
    std::thread::sleep(std::time::Duration::from_millis(2500));
    idle.write_all(b"echo idle\n").unwrap();
    assert_eq!(BufReader::new(idle).lines().nth(2).unwrap().unwrap(), "idle");

    door.say("spin\n");
    assert!(door.say("echo back\n").ends_with("back\n"));
    world.by("acme", "status").ok().prints("time limit of 1s");
    assert_eq!(world.by("acme", "get /log").ok().stdout, "started\n".repeat(3));
}

#[test]
fn a_stock_client_reaches_a_socket_that_speaks_first() {
    let mut site = Site::new();
    site.agree(&greeter("line", ""));
    site.restart("");
    site.provide_all("");
    let greeting = |who: &str| {
        let code = format!(
            "import socket, ssl\n\
             tls = ssl.create_default_context(cafile='authority/root.crt'); tls.load_cert_chain('{who}.crt', '{who}.key')\n\
             print(tls.wrap_socket(socket.create_connection('{}'.split(':')), server_hostname='line.{}').recv(4))",
            site.address,
            site.policy().dns_name()
        );
        finish(site.tool("python3").args(["-c", &code])).stdout
    };
    assert_eq!([greeting("acme"), greeting("analyst")], ["b'acme'\n", "b''\n"]);
}

#[test]
fn run_gives_modules_and_components_a_listening_socket() {
    let world = World::empty();
    world.write("server.py", "import socket\nserver = socket.create_server(('', 80))\nwhile True:\n with server.accept()[0] as it: it.sendall(open(f'/dev/cloister/callers/{it.getpeername()[1]}', 'rb').read())");
    let python =
        format!("--dir .::/w {} exec(open('/w/server.py').read())", guest("python.wasm").display());
    for line in [format!("{} serve", guest("caller.wasm").display()), python] {
        let server = world.listening(&line);
        for _ in 0..2 {
            let greeting =
                BufReader::new(TcpStream::connect(&server.address).unwrap()).lines().next();
            assert_eq!(
                greeting.and_then(Result::ok).as_deref(),
                Some("local:"),
                "{}",
                world.read("run.log")
            );
        }
    }
}
