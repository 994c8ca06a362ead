//! Small modules, on the compiler and on the interpreter.

use std::{fmt::Write, sync::Arc, time::Duration};

use cloister_fs::{Clock, Quota, Tree, View};
use cloister_policy::{Bytes, Engine, RandomAccess};
use cloister_wasm::{CompileError, Compiler, Guest, Options, Program, Stream};
use cloister_wire::Ending;
use proptest::prelude::*;

const MEMORY: Bytes = Bytes(16 << 20);

/// Every call that returns, with `i` for a 32-bit parameter and `I` for a 64-bit one.
const CALLS: &str = "args_get:ii args_sizes_get:ii environ_get:ii environ_sizes_get:ii clock_res_get:ii \
    clock_time_get:iIi fd_advise:iIIi fd_allocate:iII fd_close:i fd_datasync:i fd_fdstat_get:ii \
    fd_fdstat_set_flags:ii fd_fdstat_set_rights:iII fd_filestat_get:ii fd_filestat_set_size:iI \
    fd_filestat_set_times:iIIi fd_pread:iiiIi fd_prestat_dir_name:iii fd_prestat_get:ii fd_pwrite:iiiIi \
    fd_read:iiii fd_readdir:iiiIi fd_renumber:ii fd_seek:iIii fd_sync:i fd_tell:ii fd_write:iiii \
    path_create_directory:iii path_filestat_get:iiiii path_filestat_set_times:iiiiIIi path_link:iiiiiii \
    path_open:iiiiiIIii path_readlink:iiiiii path_remove_directory:iii path_rename:iiiiii \
    path_symlink:iiiii path_unlink_file:iii poll_oneoff:iiii proc_raise:i random_get:ii sched_yield: \
    sock_accept:iii sock_recv:iiiiii sock_send:iiiii sock_shutdown:ii";

fn calls() -> Vec<(&'static str, &'static str)> {
    CALLS.split_whitespace().map(|call| call.split_once(':').unwrap()).collect()
}

fn compile(strategy: Engine, items: &str, body: &str) -> Result<Program, CompileError> {
    let mut module = String::from(
        r#"(module (import "wasi_snapshot_preview1" "proc_exit" (func $exit (param i32)))"#,
    );
    for (name, parameters) in calls() {
        let parameters = parameters.replace('i', "i32 ").replace('I', "i64 ");
        write!(module, r#"(import "wasi_snapshot_preview1" "{name}" (func ${name} (param {parameters}) (result i32)))"#).unwrap();
    }
    write!(
        module,
        r#"{items} (memory $memory (export "memory") 1) (func (export "_start") {body}))"#
    )
    .unwrap();
    let options =
        Options { strategy, time_limit: Some("300ms".parse().unwrap()), ..Options::default() };
    Compiler::new(options)?.compile(&wat::parse_str(module).unwrap())
}

fn run(program: &Program) -> Ending {
    let clock = Arc::new(Clock::new(Duration::from_secs(1), Duration::from_nanos(1)));
    let root = View::scratch(&Tree::new(0, Quota::new(1 << 20), clock.clone()))
        .unwrap()
        .into_root()
        .unwrap();
    let guest = Guest {
        args: vec!["name".into()],
        env: vec![("A".into(), "b".into())],
        streams: [Stream::empty(), Stream::discard(), Stream::discard()],
        directories: vec![("/".into(), root)],
        clock,
        random: RandomAccess::Allow,
        memory: Quota::new(MEMORY.0),
        network: cloister_net::Network::none(),
        listener: None,
        halt: None,
    };
    program.run(guest).unwrap().ending
}

#[track_caller]
fn ends(items: &str, body: &str, expected: &Ending) {
    for strategy in [Engine::Compiler, Engine::Interpreter] {
        assert_eq!(&run(&compile(strategy, items, body).unwrap()), expected, "{strategy:?}");
    }
}

#[test]
fn simd_exceptions_and_tail_calls_are_on() {
    let simd = "(call $exit (i32x4.extract_lane 2 (i32x4.mul (v128.const i32x4 1 2 3 4) (i32x4.splat (i32.const 7)))))";
    ends("", simd, &Ending::Exit(21));

    let caught = "(call $exit (block $caught (result i32) (try_table (catch $oops $caught) (call $fail)) unreachable))";
    ends(
        "(tag $oops (param i32)) (func $fail (throw $oops (i32.const 9)))",
        caught,
        &Ending::Exit(9),
    );

    let countdown = "(func $down (param i32) (if (local.get 0) (then (return_call $down (i32.sub (local.get 0) (i32.const 1))))))";
    ends(countdown, "(call $down (i32.const 500000))", &Ending::Exit(0));
}

#[test]
fn all_memories_and_tables_share_one_limit() {
    let over = Ending::MemoryLimit(MEMORY);
    ends("", "(loop (drop (memory.grow $memory (i32.const 1))) (br 0))", &over);
    ends("(memory 200) (memory 200)", "", &over);
    ends(
        "(table $table 0 funcref)",
        "(drop (table.grow $table (ref.null func) (i32.const 100000000)))",
        &over,
    );
    ends(
        "(type $bytes (array i8))",
        "(drop (array.new_default $bytes (i32.const 100000000)))",
        &over,
    );
}

#[test]
fn neither_a_loop_nor_a_sleep_outlasts_the_time_limit() {
    let over = Ending::TimeLimit("300ms".parse().unwrap());
    ends("", "(loop (br 0))", &over);
    ends("(func $spin (loop (br 0))) (start $spin)", "", &over);
    let sleep = "(i64.store (i32.const 24) (i64.const -1)) (drop (call $poll_oneoff (i32.const 0) (i32.const 64) (i32.const 1) (i32.const 128)))";
    ends("", sleep, &over);
}

#[test]
fn crashes_are_named() {
    for (items, body, what) in [
        ("(func $deep (call $deep))", "(call $deep)", "call stack exhausted"),
        ("", "(drop (i32.load (i32.const 65536)))", "out of bounds"),
        ("(tag $oops)", "(throw $oops)", "exception"),
    ] {
        let ending = run(&compile(Engine::Compiler, items, body).unwrap());
        assert!(matches!(&ending, Ending::Trap(text) if text.contains(what)), "{ending:?}");
    }
}

#[test]
fn what_cannot_run_is_refused_when_it_is_compiled() {
    let compiler = Compiler::new(Options::default()).unwrap();
    let refusal = |wasm: &[u8]| compiler.compile(wasm).err().unwrap();
    assert!(matches!(refusal(b"\x7fELF"), CompileError::NotWasm));
    assert!(matches!(refusal(b"\0asm\x0d\0\x01\0"), CompileError::NotCommand(false)));
    assert!(matches!(refusal(b"\0asm\x01\0\0\0"), CompileError::NoStart));
    assert!(matches!(refusal(b"\0asm\x01\0\0\0\xff"), CompileError::Engine(_)));
    let import = compile(Engine::Compiler, r#"(import "env" "socket" (func))"#, "").err().unwrap();
    assert!(import.to_string().contains("env::socket"), "{import}");
}

proptest! {
    #[test]
    fn no_call_with_any_arguments_breaks_the_engine(
        sequence in proptest::collection::vec((
            prop::sample::select(calls()),
            proptest::array::uniform9(prop_oneof![8 => 0i64..6, 2 => Just(66), 1 => 65530i64..65540, 1 => -3i64..0, 1 => Just(i64::MAX), 1 => any::<i64>()]),
        ), 1..200),
    ) {
        let mut body = String::new();
        for ((name, parameters), values) in sequence {
            let arguments = parameters.chars().zip(values).map(|(size, value)| match size {
                'i' => format!("(i32.const {})", value as i32),
                _ => format!("(i64.const {value})"),
            });
            write!(body, "(drop (call ${name} {}))", arguments.collect::<String>()).unwrap();
        }
        let ending = run(&compile(Engine::Compiler, r#"(data (i32.const 0) "ab/.c/..")"#, &body).unwrap());
        prop_assert!(matches!(ending, Ending::Exit(0) | Ending::FileLimit(_) | Ending::TimeLimit(_)), "{ending:?}");
    }
}
