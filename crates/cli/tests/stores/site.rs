//! A world with an authority, and a host that keeps its stores in `host`.

use std::ops::{Deref, DerefMut};

use crate::world::{Daemon, Ran, World, finish, guest, probe};

pub(crate) const PLATFORM_STORE: &str =
    "[stores.'/data/']\nkey = 'platform'\ninsecure_rollback = true\nprograms = true\n";
pub(crate) const STORE: &str = "[stores.'/data/']\nprograms = true\n";

pub(crate) struct Site {
    world: World,
    pub(crate) authority: Option<Daemon>,
    pub(crate) flags: String,
    authority_address: String,
    pin: String,
}

/// Each run of `add` appends to a log, which acme may get.
pub(crate) fn logbook(store: &str, word: &str) -> String {
    let add = probe(
        "add",
        &format!("append /data/book/log {word}"),
        "writes = ['/data/book/log']\nruns = 'many'",
    );
    format!("{store}[files]\n'/data/book/' = {{ readers = ['acme'] }}\n{add}")
}

impl Site {
    /// Serves `body`, with every program put.
    pub(crate) fn serving(body: &str) -> Self {
        let mut site = Self::new();
        site.agree(body);
        site.restart("");
        for name in site.policy().programs.keys() {
            site.provide(name.as_str());
        }
        site
    }

    pub(crate) fn new() -> Self {
        let world = World::empty();
        let pin =
            format!("[authority]\nkey = '{}'\n", world.run("authority init").ok().stdout.trim());
        // On an address of its own, no other test can take its port while it is down.
        let [a, b, c, ..] = cloister_policy::Digest::of(&pin).0;
        let authority_address = format!("127.{}.{b}.{}:0", a | 1, c % 250 + 1);
        let mut site =
            Self { world, authority: None, flags: String::new(), authority_address, pin };
        site.start_authority();
        site.flags = format!("--state host --authority {}", site.authority_address);
        site
    }

    pub(crate) fn start_authority(&mut self) {
        self.authority = None;
        let daemon = self.daemon(
            &format!("authority serve --listen {}", self.authority_address),
            "authority.log",
        );
        self.authority_address = self.authority.insert(daemon).address.clone();
    }

    pub(crate) fn agree(&self, body: &str) {
        self.world.agree(&format!("{body}\n{}", self.pin));
    }

    pub(crate) fn provide(&self, program: &str) {
        self.by("analyst", &format!("put {} /programs/{program}", guest("probe.wasm").display()))
            .ok();
    }

    /// Kills the isolate, and starts another.
    pub(crate) fn restart(&mut self, more: &str) {
        self.world.serve_with(&format!("{} {more}", self.flags));
    }

    /// The same, where the new one is not expected to start.
    pub(crate) fn refused(&mut self, more: &str) -> Ran {
        self.stop();
        self.beside(more)
    }

    /// Tries to start a second one.
    pub(crate) fn beside(&self, more: &str) -> Ran {
        let line = format!(
            "60 {} serve --listen 127.0.0.1:0 {} {more}",
            crate::world::CLOISTER,
            self.flags
        );
        finish(self.tool("timeout").args(line.split_whitespace()))
    }

    /// Has each of `principals` run `approve` with `line`, into the directory `into`.
    pub(crate) fn approve(&self, principals: &str, line: &str, into: &str) {
        std::fs::create_dir_all(self.path(into)).unwrap();
        for name in principals.split(' ') {
            self.by(name, &format!("approve {line} -o {into}/{name}.approval")).ok();
        }
    }

    pub(crate) fn log(&self) -> String {
        self.by("acme", "get /data/book/log").ok().stdout
    }
}

pub(crate) fn shell(world: &World, line: &str) -> Ran {
    finish(world.tool("sh").args(["-ec", line])).ok()
}

/// The arguments of the `approve` that a refusal suggests.
pub(crate) fn suggested(refusal: &Ran) -> String {
    refusal
        .stderr
        .lines()
        .find_map(|line| line.trim().strip_prefix("cloister approve "))
        .unwrap()
        .replace('\'', "")
}

impl Deref for Site {
    type Target = World;

    fn deref(&self) -> &World {
        &self.world
    }
}

impl DerefMut for Site {
    fn deref_mut(&mut self) -> &mut World {
        &mut self.world
    }
}
