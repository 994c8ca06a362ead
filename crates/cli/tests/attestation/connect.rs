//! `cloister connect`.

use std::os::unix::process::CommandExt;

use crate::{
    relay_policy,
    world::{Daemon, Ran, World, finish, noise},
};

const DROP_BOX: &str = "[files]\n'/box' = { writers = ['acme'], readers = ['acme'] }";

fn connected(listen: &str) -> (World, Daemon) {
    let world = World::serving(DROP_BOX);
    let proxy = world.daemon(&format!("-k acme.key connect --listen {listen}"), "connect.log");
    (world, proxy)
}

fn curl_command(world: &World, proxy: &Daemon, line: &str) -> std::process::Command {
    let mut curl = world.tool("curl");
    curl.args(["-sS", "--fail-with-body", "--noproxy", "*"])
        .args(line.replace("URL", &format!("http://{}/v1", proxy.address)).split_whitespace());
    curl
}

fn curl(world: &World, proxy: &Daemon, line: &str) -> Ran {
    finish(&mut curl_command(world, proxy, line))
}

#[test]
fn it_carries_plain_http_and_attests_every_connection() {
    let (mut world, proxy) = connected("127.0.0.1:0");
    world.write("big", noise(5_000_000));
    curl(&world, &proxy, "-T big URL/files/box").ok();
    assert!(curl(&world, &proxy, "URL/files/box").ok().bytes == noise(5_000_000));
    curl(&world, &proxy, "-T big URL/files/box").fails(22, "403").prints("already_put");

    let same_port = format!("serve --listen {}", world.address);
    world.stop();
    let restarted = world.daemon(&same_port, "serve.log");
    curl(&world, &proxy, "-T big URL/files/box")
        .fails(22, "403")
        .prints("already given to another instance");
    drop(restarted);

    crate::world::eventually(|| std::net::TcpStream::connect(&world.address).is_err());
    world.agree(&relay_policy(""));
    let _swapped = world.daemon(&same_port, "serve.log");
    curl(&world, &proxy, "URL/status").fails(22, "502").prints("a different policy");
}

#[test]
fn it_lends_its_key_to_no_web_page() {
    let (world, proxy) = connected("127.0.0.1:0");
    for header in [
        "Origin:https://example.com",
        "Host:rebound.example.com",
        "Sec-Fetch-Site:same-site",
        "Referer:http://localhost:8000/",
    ] {
        curl(&world, &proxy, &format!("-H {header} URL/status"))
            .fails(22, "403")
            .prints("a web page made this request");
    }
    curl(&world, &proxy, "-H Sec-Fetch-Site:none -H Host:localhost:1 URL/status").ok();
    world.by("acme", "connect --listen 0.0.0.0:0").fails(2, "not a loopback address");
}

#[test]
fn it_lends_its_key_to_no_other_user() {
    assert!(
        rustix::process::geteuid().is_root() || std::env::var_os("CI").is_none(),
        "CI must be able to play a second user"
    );
    let socket = World::empty();
    let path = socket.path("door").display().to_string();
    for listen in ["127.0.0.1:0", &path] {
        let (world, proxy) = connected(listen);
        let line = if listen == path {
            format!("--unix-socket {path} http://isolate/v1/status")
        } else {
            "URL/status".into()
        };
        curl(&world, &proxy, &line).ok().prints("acme");
        if rustix::process::geteuid().is_root() {
            finish(socket.tool("chmod").args(["-R", "a+rwx", "."])).ok();
            let other = finish(curl_command(&world, &proxy, &line).current_dir("/").uid(65534));
            assert!(other.code != Some(0) && other.stdout.is_empty());
            crate::world::eventually(|| world.read("connect.log").contains("not this user's"));
        }
    }
}
