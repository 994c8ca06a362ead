//! Onboarding with the real `authority serve`, from isolates whose evidence is made under test roots.

use std::{io, sync::Arc, time::Instant};

use cloister_attest::{Evidence, InstanceKey, ReportData, Subject};
use cloister_channel::{Connector, Identity, Prover};
use cloister_platform::Attester;
use cloister_policy::Platform;
use cloister_wire::Grant;
use tokio::{io::AsyncReadExt, net::TcpStream, task::JoinSet};

use crate::{
    forge::Machine,
    table::Row,
    world::{Daemon, World},
};

struct Applicant {
    prover: Prover,
    policy: String,
    authority: String,
}

pub(super) fn measure() -> Vec<Row> {
    let (world, runtime) = (World::empty(), tokio::runtime::Runtime::new().unwrap());
    let key = world.run("authority init").ok().stdout;
    let authority = world.daemon("authority serve --listen 127.0.0.1:0", "authority.log");

    let rows = [Platform::Snp, Platform::Tdx].map(|platform| {
        let machine = Machine::new(platform, "");
        world.agree(&format!("[authority]\nkey = '{}'\n{}", key.trim(), machine.table));
        let policy = world.policy();
        let subject = Subject {
            policy: policy.digest(),
            isolate: String::new(),
            instance_key: InstanceKey([1; 32]),
        };
        let prover = Prover::new(subject, Box::new(machine)).unwrap();
        let applicant = Arc::new(Applicant {
            prover,
            policy: policy.canonical_form(),
            authority: authority.address.clone(),
        });

        let started = Instant::now();
        runtime.block_on(applicant.onboard());
        let latency = started.elapsed().as_secs_f64();

        let before = processor_seconds(&authority);
        let many = |applicant: Arc<Applicant>| async move {
            for _ in 0..250 {
                applicant.onboard().await;
            }
        };
        runtime.block_on(async {
            (0..16).map(|_| many(applicant.clone())).collect::<JoinSet<_>>().join_all().await
        });
        let rate = 16.0 * 250.0 / (processor_seconds(&authority) - before);
        [
            Row::new(format!("Onboarding a new {platform} machine"), latency * 1e3, "ms")
                .under(50.0),
            Row::new(format!("{platform} isolates certified by one core"), rate, "/s").over(500.0),
        ]
    });
    rows.into_iter().flatten().collect()
}

impl Applicant {
    async fn onboard(&self) {
        let stream = TcpStream::connect(&self.authority).await.unwrap();
        stream.set_nodelay(true).unwrap();
        let unverified = Connector::new(&Identity::ephemeral()).connect(stream).await.unwrap();
        let mut json = Vec::new();
        unverified
            .apply(&self.prover, &self.policy, cloister_channel::Errand::Certificate)
            .await
            .unwrap()
            .read_to_end(&mut json)
            .await
            .unwrap();
        assert_eq!(serde_json::from_slice::<Grant>(&json).unwrap().chain.len(), 2);
    }
}

impl Attester for Machine {
    fn attest(&mut self, data: &ReportData) -> io::Result<Evidence> {
        Ok(self.evidence(data))
    }
}

/// User and system time, which proc_pid_stat(5) gives in hundredths of a second.
fn processor_seconds(daemon: &Daemon) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", daemon.process.id())).unwrap();
    stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}
