//! A program in an isolate that reads a large body from nginx.

use super::nginx::Nginx;
use crate::{
    calling::handler,
    table::{Row, medians, seconds},
    world::{World, guest, noise, program, status_field},
};

const MIB: usize = 1024;

pub(super) fn measure() -> Vec<Row> {
    let mut world = World::empty();
    let nginx = Nginx::start(&world, "", "127.0.0.1:1");
    let host = nginx.0.address.replace("127.0.0.1", "localhost");
    let grant =
        format!("connect = ['https://{host}']\nroots = ['''{}''']", world.read("nginx.crt"));
    let drain = format!(
        "args = ['drain', 'connect/{host}', '/ask']\nreads = ['/ask']\nruns = 'many'\nstderr = '/log'\n{grant}"
    );
    let files = "[files]\n'/ask'.writers = ['acme']\n'/log'.readers = ['acme']\n";
    world.agree(
        &[files, &handler("web", &grant), &program("drain", &guest("caller.wasm"), &drain)]
            .concat(),
    );
    world.serve();
    world.provide_all("");
    world.put("acme", "GET /large HTTP/1.1\r\n\r\n", "/ask").ok();
    world.write("small", noise((MIB / 10) << 20));
    world.write("large", noise(MIB << 20));

    let (door, peak) = (world.door("acme", "web"), || {
        status_field(&world.isolate_process(), "VmHWM").unwrap().parse::<f64>().unwrap() / 1024.0
    });
    let fetch = |name: &str, len: usize| {
        assert!(
            door.get(&format!("/https/{host}/{name}"))
                .ends_with(&format!("200, {} bytes", len << 20))
        )
    };
    fetch("small", MIB / 10);
    let before = peak();
    let [component, module, curl] = medians(5, || {
        [
            seconds(|| fetch("large", MIB)),
            seconds(|| world.by("acme", "exec drain").ok()),
            seconds(|| {
                world.curl(&format!("--cacert nginx.crt -o /dev/null https://{host}/large")).ok()
            }),
        ]
        .map(|time| MIB as f64 / time)
    });
    vec![
        Row::new("HTTPS download of 1 GiB, by `wasi:http`", component, "MiB/s")
            .beside("curl", curl)
            .speedup_of(0.8),
        Row::new("The same, by a preview 1 socket", module, "MiB/s")
            .beside("curl", curl)
            .speedup_of(0.8),
        Row::new("Peak memory beyond that for a tenth of it", peak() - before, "MiB").under(16.0),
    ]
}
