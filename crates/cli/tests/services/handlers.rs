//! Services that take HTTP requests.

use std::thread;

use crate::{
    calling::handler,
    site::{STORE, Site},
    world::{World, eventually, guest, probe},
};

#[test]
fn only_the_named_principals_call_and_none_can_pose_as_another() {
    let world = World::providing(&handler("web", ""));
    let forged = "/headers -H Cloister-Caller:globex -H cloister_caller:globex -H Cloister-Caller-Key:globex";
    let seen = world.door("acme", "web").get(forged);
    assert!(seen.contains("cloister-caller: acme\n") && !seen.contains("globex"), "{seen}");
    assert!(seen.contains(&format!("cloister-caller-key: {}\n", world.identity("acme").id())));

    world
        .by("analyst", "connect --service web --listen ./s")
        .fails(4, "does not let analyst call web");
    world
        .by("outsider", "connect --service web --listen ./s")
        .fails(4, "no principal with this key");
    world.by("acme", "connect --service wbe --listen ./s").fails(4, "did you mean `web`");
    world.by("acme", "exec web").fails(2, "connect --service web");
    world.door("acme", "web").http("/hello -H Origin:https://page.test").fails(22, "403");
}

#[test]
fn stock_clients_ask_for_a_service_by_its_name() {
    let mut site = Site::new();
    site.agree(&handler("web", ""));
    site.restart("");
    site.provide_all("");
    let curl = |who: &str, more: &str| {
        let (address, name) = (&site.address, site.policy().dns_name());
        site.curl(&format!("--cacert authority/root.crt --key {who}.key --cert {who}.crt --connect-to ::{address} https://web.{name}/headers {more}"))
    };
    curl("globex", "").ok().prints("cloister-caller: globex\n");
    curl("analyst", "").fails(22, "403").prints("denied");
    curl("outsider", "").fails(22, "403").prints("unknown_key");
    curl("acme", "-H Sec-Fetch-Site:cross-site").fails(22, "403");
}

#[test]
fn one_callers_memory_never_serves_another() {
    let world = World::providing(&handler("web", ""));
    let (acme, globex) = (world.door("acme", "web"), world.door("globex", "web"));
    assert_eq!([&acme, &acme, &globex, &acme].map(|door| door.get("/count")), ["1", "2", "1", "3"]);
}

#[test]
fn a_request_that_fails_or_sticks_harms_no_other() {
    let files = "[files]\n'/log'.readers = ['acme']\n[limits]\nrequest = '2s'\nmemory = '64MiB'\n";
    let world = World::providing(&(files.to_owned() + &handler("web", "stderr = '/log'")));
    let door = world.door("acme", "web");
    thread::scope(|scope| {
        let stuck = ["/spin", "/spin", "/sleep"].map(|path| scope.spawn(|| door.http(path)));
        assert_eq!(world.door("globex", "web").get("/hello"), "hello\n");
        stuck.into_iter().for_each(|request| drop(request.join().unwrap().fails(22, "504")));
    });
    assert_ne!(door.http("/half").code, Some(0));
    for (path, ending) in [("/hoard", "memory limit"), ("/crash", "crashed")] {
        door.http(path).fails(22, "500");
        assert_eq!(door.get("/count"), "1");
        world
            .by("acme", "status")
            .ok()
            .prints("web is serving; when it last failed")
            .prints(ending);
    }
    assert!(world.by("globex", "status").ok().stdout.ends_with("web is serving\n"));
    assert!(!world.read("serve.log").contains("crash"));
}

#[test]
fn memory_is_neither_passed_nor_kept_from_others_by_idle_instances() {
    let world = World::providing(&format!("[limits]\nmemory = '64MiB'\n{}", handler("web", "")));
    let (acme, globex) = (world.door("acme", "web"), world.door("globex", "web"));
    [&acme, &globex, &acme].iter().for_each(|door| drop(door.get("/borrow")));
    assert_eq!(acme.get("/method"), "1");
    acme.http("/fields").fails(22, "500");
}

#[test]
fn one_principal_cannot_take_every_instance() {
    let world = World::providing(&format!(
        "[limits]\nmemory = '64MiB'\nrequest = '1h'\n{}",
        handler("web", "")
    ));
    let acme = world.door("acme", "web");
    let held = [(); 16].map(|()| acme.open());
    held.iter().for_each(|mut it| {
        std::io::Write::write_all(&mut it, b"GET /sleep HTTP/1.1\r\nhost: localhost\r\n\r\n")
            .unwrap()
    });
    eventually(|| acme.http("/hello -m 1").code == Some(28));
    assert_eq!(world.door("globex", "web").get("/hello"), "hello\n");
}

#[test]
fn a_service_follows_its_inputs_and_shows_its_outputs() {
    let files = "[files]\n'/model'.writers = ['analyst']\n'/in/'.writers = ['acme', 'globex']\n'/out/'.readers = ['globex']\n";
    let world = World::providing(
        &(files.to_owned()
            + &handler("web", "reads = ['/model', '/in/']\nwrites = ['/out/', '/tmp/']")),
    );
    let door = world.door("acme", "web");
    door.http("/hello").fails(22, "503").prints("/model is missing, from analyst");
    for version in ["one", "two"] {
        world.put("analyst", version, "/model").ok();
        assert_eq!(door.get("/cat/model"), version);
    }
    assert_eq!(door.get("/cat/in/globex/a"), "unreadable");
    world.put("globex", "late", "/in/globex/a").ok();
    assert_eq!(door.get("/cat/in/globex/a"), "late");

    for (path, word) in [("/out/log", "a"), ("/tmp/scratch", "b"), ("/out/log", "c")] {
        assert_eq!(door.get(&format!("/append{path} -d {word}")), "kept");
    }
    assert_eq!(world.by("globex", "get /out/log").ok().stdout, "ac");
    assert!(!world.by("globex", "ls").ok().prints("/out/log").stdout.contains("scratch"));
    world.by("acme", "get /out/log").fails(4, "does not let");
}

#[test]
fn a_service_takes_up_each_result_of_an_earlier_program() {
    let train = probe(
        "train",
        "copy /data /model",
        "reads = ['/data']\nwrites = ['/model']\nruns = 'many'",
    );
    let world = World::providing(&format!(
        "[files]\n'/data'.writers = ['acme']\n{train}{}",
        handler("web", "reads = ['/model']")
    ));
    let door = world.door("globex", "web");
    for (version, meanwhile) in [("one", "train has to run first"), ("two", "one")] {
        world.put("acme", version, "/data").ok();
        door.http("/cat/model").prints(meanwhile);
        world.by("acme", "exec train").ok();
        assert_eq!(door.get("/cat/model"), version);
    }
}

#[test]
fn a_service_that_fills_its_files_starts_again_without_them() {
    let world = World::providing(&format!(
        "[limits]\nfiles = '1MiB'\n{}",
        handler("web", "writes = ['/tmp/']")
    ));
    let door = world.door("acme", "web");
    door.http("/fill/tmp/f -d 0123456789").fails(22, "500");
    eventually(|| door.get("/cat/tmp/f") == "unreadable");
    assert_eq!(door.get("/append/tmp/f -d x"), "kept");
}

#[test]
fn a_service_comes_back_with_its_store_and_a_clone_of_it_is_fenced() {
    let mut site = Site::new();
    site.agree(&format!("{STORE}{}", handler("web", "writes = ['/data/']")));
    site.restart("");
    site.provide_all("");
    assert_eq!(site.door("acme", "web").get("/append/data/f -d old"), "kept");
    site.restart("");
    let door = site.door("acme", "web");
    assert_eq!(door.get("/cat/data/f"), "old");

    crate::site::shell(&site, "cp -R host copy");
    let _clone = site.daemon(
        &format!("serve --listen 127.0.0.1:0 {}", site.flags.replace("host", "copy")),
        "clone.log",
    );
    door.http("/cat/data/f").fails(22, "503");
}

#[test]
fn run_serves_a_handler_on_a_plain_port() {
    let world = World::empty();
    let server = world.listening(&guest("handler.wasm").display().to_string());
    world.curl(&format!("{}/crash", server.address)).fails(22, "500");
    world.curl(&format!("{}/echo -d words", server.address)).ok().prints("words");
    eventually(|| world.read("run.log").contains("the handler crashed"));
    world
        .run(&format!("run --listen {} {}", server.address, guest("handler.wasm").display()))
        .fails(1, "cannot listen");
}
