//! What a party should know before it agrees to a policy.

use std::collections::BTreeSet;

use crate::{KeySource, Name, Platform, Policy, Runs, flow::overlapping};

pub(super) fn warnings(policy: &Policy, providers: BTreeSet<&Name>) -> Vec<String> {
    let mut warnings = Vec::new();
    if policy.trust.names(Platform::InsecureDev) {
        warnings
            .push("The platform is insecure_dev: the host can read and change everything.".into());
    }
    if policy.trust.names(Platform::Tpm) {
        warnings.push("A TPM vouches only for what booted. Whoever controls that machine's hypervisor or hardware can read the isolate, unless it is a confidential VM.".into());
    }
    let paravisor = policy.trust.tpm.as_ref().and_then(|tpm| tpm.snp.as_ref());
    if policy.trust.snp.iter().chain(paravisor).any(|snp| snp.min_tcb == crate::SnpTcb::default()) {
        warnings.push("SEV-SNP has no `min_tcb`, so firmware of any age is accepted, whatever flaws it is known to have.".into());
    }
    for key in policy.trust.weakening_keys() {
        warnings.push(format!("trust.{key} accepts evidence that is refused by default."));
    }
    if let Some(authority) = &policy.authority {
        warnings.push(format!(
            "The authority {} is trusted: it can pose as the isolate to stock clients, which rely on its certificate for {}.",
            authority.key, policy.dns_name()
        ));
    }
    for (path, store) in &policy.stores {
        warnings.push(match store.key {
            KeySource::Authority => format!("The authority holds the key of {path}. With the host's disk, it can read and change all that is there."),
            KeySource::Platform => format!("The host can put back any older state of {path}, or run two copies of it, and so repeat a run that is meant to happen once."),
        });
    }
    if let Some(needed) =
        policy.insecure_threshold.filter(|it| (it.get() as usize) < policy.principals.len())
    {
        warnings.push(format!("Any {needed} of the principals can hand the stores to a policy of their own, and so read all that is in them."));
    }
    for (name, principal) in &policy.principals {
        warnings.extend(principal.recovery.map(|key| {
            format!("Whoever has the key {key} can approve a successor in {name}'s place.")
        }));
    }
    for name in &policy.insecure_public_names {
        warnings.push(format!("A stock client that relies on a public certificate for {name} has checked no policy, and may be talking to the host."));
    }
    if policy.admits_stock_clients() {
        warnings.push("A stock client does not remember which instance took its input, so a host that fakes a crash can get it to put again.".into());
    }
    for provider in providers {
        warnings.push(format!(
            "{provider} provides a program that some who feed it cannot read. They trust {provider} \
             not to copy their inputs into its outputs, or to signal them to the host through how \
             long it runs{}.",
            if policy.stores.is_empty() { "" } else { " or how it uses a store" }
        ));
    }
    for (name, program) in &policy.programs {
        for destination in program.connect.iter().filter(|it| it.is_insecure()) {
            warnings.push(format!(
                "The host can read and change all that {name} exchanges with {destination}."
            ));
        }
        if program.connect.iter().any(|it| it.endpoint().is_some()) {
            warnings.push(format!(
                "{name} can signal to the host through when, where and how much it sends."
            ));
        }
        let optional: Vec<_> = policy
            .inputs_of(name)
            .map(|(path, _)| path)
            .filter(|path| !program.waits_for(path))
            .collect();
        if !optional.is_empty() {
            warnings.push(format!(
                "{name} does not wait for {}, so the host can have it serve without them.",
                Name::list(optional)
            ));
        }
        if program.listen.is_some() {
            warnings.push(format!("{name} answers any number of calls. Only its own code limits what one caller learns of its inputs and of the others."));
        } else if program.runs == Runs::Many {
            warnings.push(match choosers(policy, name) {
                none if none.is_empty() && !policy.stores_behind(name).is_empty() => format!(
                    "{name} runs any number of times, on a store as it is then. Comparing results can show what has changed there, and undo any noise that it adds."
                ),
                none if none.is_empty() => format!(
                    "{name} runs any number of times on the same inputs. Comparing results can undo any noise that it adds."
                ),
                writers => format!(
                    "{name} runs any number of times, and {} can replace an input between runs. Comparing \
                     the results of chosen inputs can reveal the other inputs, and the program, in full.",
                    Name::list(writers)
                ),
            });
        }
        for stream in program.stdout.iter().chain(&program.stderr) {
            if !policy.outputs_of(name).any(|(output, _)| output.covers(stream))
                && policy.store_of(stream).is_none()
            {
                warnings.push(format!(
                    "Nobody may read {stream}, so what {name} prints there is lost."
                ));
            }
        }
        if program.listen.is_none()
            && program.connect.is_empty()
            && policy.outputs_of(name).next().is_none()
            && !policy.changes(name, &crate::GuestPath::root())
        {
            warnings.push(format!("Nobody may read anything that {name} writes."));
        }
        for other in policy.programs.keys().filter(|other| *other > name) {
            let theirs = &policy.flow.outputs[other];
            let shared = policy
                .results_of(name)
                .find_map(|(ours, _)| Some(overlapping(ours, theirs).next()?.0));
            if let Some(shared) = shared {
                warnings.push(format!(
                    "{name} and {other} both write {shared}. Where they use the same file name, the \
                     later run replaces the file."
                ));
            }
        }
    }
    if policy.rounds.get() > 1 {
        warnings.push(format!(
            "There are {} rounds. A party that varies its input can compare the results.",
            policy.rounds
        ));
    }
    warnings
}

/// Who can change what `program` reads between its runs, directly or through earlier programs.
fn choosers<'a>(policy: &'a Policy, program: &'a Name) -> BTreeSet<&'a Name> {
    let (mut seen, mut pending, mut writers) = (BTreeSet::new(), vec![program], BTreeSet::new());
    while let Some(program) = pending.pop() {
        if policy.programs[program].is_repeatable() && seen.insert(program) {
            let replaceable =
                policy.inputs_of(program).filter(|(_, input)| policy.is_replaceable(input));
            writers.extend(replaceable.map(|(_, input)| &input.writer));
            pending.extend(policy.upstream_of(program));
        }
    }
    writers
}
