use cloister_policy::{Name, Policy};

use crate::{PAY_GAP, changed, pipeline};

fn name(text: &str) -> Name {
    text.parse().unwrap()
}

#[test]
fn a_pipeline_runs_in_the_order_of_its_data() {
    let policy = pipeline();
    assert_eq!(policy.run_order(), [&name("average"), &name("a-report")]);
    let outputs: Vec<_> =
        policy.outputs_of(&name("average")).map(|(path, _)| path.as_str()).collect();
    assert_eq!(outputs, ["/out/", "/out/log.txt", "/work/"], "/tmp/ is scratch");
}

#[test]
fn an_outcome_is_for_those_who_read_every_output() {
    let sees = |policy: &Policy, program| {
        ["acme", "globex", "analyst"].map(|who| policy.may_see_outcome(&name(who), &name(program)))
    };
    assert_eq!(sees(&Policy::parse(PAY_GAP).unwrap(), "average"), [true, true, false]);
    assert_eq!(sees(&pipeline(), "average"), [false; 3], "nobody may read /work/");
    assert_eq!(sees(&pipeline(), "a-report"), [false, false, true]);

    let unread = changed(r#""/out/" = { readers = ["acme", "globex"] }"#, "");
    assert_eq!(sees(&Policy::parse(&unread).unwrap(), "average"), [false; 3]);
}

#[test]
fn writers_who_share_a_directory_each_get_their_own() {
    let text = changed("[files]", "[files]\n'/in/more/' = { writers = ['acme', 'globex'] }");
    let policy = Policy::parse(&text).unwrap();
    let inputs: Vec<_> =
        policy.inputs().iter().map(|(path, input)| format!("{path} {}", input.writer)).collect();
    assert_eq!(inputs[2..], ["/in/more/acme/ acme", "/in/more/globex/ globex"]);
}

#[test]
fn an_input_is_replaceable_only_if_all_that_read_it_run_many_times() {
    let replaceable = |text: &str| {
        let policy = Policy::parse(text).unwrap();
        policy.inputs().values().map(|input| policy.is_replaceable(input)).collect::<Vec<_>>()
    };
    let many = format!("{PAY_GAP}runs = 'many'\n");
    let once = format!(
        "[programs.once]\ndigest = 'sha256:{:064}'\nprovider = 'acme'\nstarted_by = ['acme']\nstdin = '/in/acme.csv'",
        1
    );
    assert_eq!(replaceable(PAY_GAP), [false, false]);
    assert_eq!(replaceable(&many), [true, true]);
    assert_eq!(replaceable(&(many + &once)), [false, true]);
}
