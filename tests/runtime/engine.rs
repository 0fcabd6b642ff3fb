//! What sessions share, and how a call is stopped.

use std::time::{Duration, Instant};

use knok_run::ElementType::I64;
use knok_run::{
    Backend, CancelToken, Engine, EngineOptions, Error, GraphBuilder, Limit, Model, RunOptions,
    Session, Tensor,
};

use crate::support::onnx::run;
use crate::support::{assert_mentions, counting, graph, noise, options, ty};

/// Counts the steps from `n` down to zero, so it never ends for a negative `n`.
fn countdown() -> Model {
    let traced = GraphBuilder::trace(|g| {
        let start = [g.input("n", ty("i64[]"))?, g.scalar(I64, 0)?];
        let [_, steps] = g.while_loop(
            start,
            |[n, _]| n.not_equal(0),
            |[n, steps]| Ok([(n - 1)?.maximum(-1)?, ((steps + 1)? % 1000)?]),
        )?;
        g.output("steps", steps)
    });
    traced.unwrap().into()
}

fn assert_counts(session: &Session) {
    assert_eq!(run(session, &[Tensor::scalar(5_i64)]), [Tensor::scalar(5_i64)]);
}

fn endless(session: &Session, bounds: &RunOptions) -> Error {
    session.run_with([("n", Tensor::scalar(-1_i64))], bounds).unwrap_err()
}

fn briefly() -> RunOptions {
    RunOptions::new().timeout(Duration::from_millis(50))
}

#[test]
fn a_deadline_stops_an_endless_loop_and_the_session_works_afterwards() {
    let vulkan = cfg!(target_os = "linux").then_some(Backend::VulkanSpirv);
    for backend in [Backend::LlvmCpu, Backend::Vmvx].into_iter().chain(vulkan) {
        let session = countdown().compile_with(&options().backend(backend)).unwrap();
        for _ in 0..3 {
            let error = endless(&session, &briefly());
            assert!(matches!(error, Error::DeadlineExceeded), "{backend}: {error}");
            assert_counts(&session);
        }
        let distant = RunOptions::new().timeout(Duration::MAX).cancel_token(&CancelToken::new());
        assert!(session.run_in_order_with([Tensor::scalar(5_i64)], &distant).is_ok());
        let past = RunOptions::new().deadline(Instant::now());
        assert!(matches!(endless(&session, &past), Error::DeadlineExceeded));
    }
}

/// Each round waits for its condition, so the callers keep waking the queue's thread, often at once.
#[test]
#[cfg(target_os = "linux")]
fn threads_share_a_vulkan_queue() {
    let traced = GraphBuilder::trace(|g| {
        let (n, x) = (g.input("n", ty("i64[]"))?, g.input("x", ty("f32[m,m]"))?);
        let [_, y] = g.while_loop(
            [g.scalar(I64, 0)?, x],
            |[round, _]| round.not_equal(n),
            |[round, y]| Ok([(round + 1)?, (y.matmul(x)?.matmul(x)? + x)?]),
        )?;
        g.output("y", y)
    });
    let options = options().backend(Backend::VulkanSpirv);
    let session = Model::from(traced.unwrap()).compile_with(&options).unwrap();
    let single = |value: f32| Tensor::new([1, 1], [value]).unwrap();
    let inputs = [Tensor::scalar(20_i64), single(1.0)];
    let caller = || (0..40).for_each(|_| assert_eq!(run(&session, &inputs), [single(21.0)]));
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(caller))));
}

#[test]
fn a_deadline_stops_a_loop_that_launches_no_kernel() {
    let idle = GraphBuilder::trace(|g| {
        let flag = g.input("flag", ty("bool[]"))?;
        g.output("flag", g.while_loop(flag, Ok, Ok)?)
    });
    let session = Model::from(idle.unwrap()).compile_with(&options()).unwrap();
    let error = session.run_in_order_with([Tensor::scalar(true)], &briefly()).unwrap_err();
    assert!(matches!(error, Error::DeadlineExceeded), "{error}");
    assert_eq!(run(&session, &[Tensor::scalar(false)]), [Tensor::scalar(false)]);
}

#[test]
fn a_deadline_stops_a_call_between_its_kernels() {
    let powers = graph(&["f32[n,n]"], |b, x| (0..300).try_fold(x[0], |y, _| b.matmul(y, x[0])));
    let session = Model::from(powers.unwrap()).compile_with(&options()).unwrap();
    let error = session.run_in_order_with([noise(&[1536, 1536], 0)], &briefly()).unwrap_err();
    assert!(matches!(error, Error::DeadlineExceeded), "{error}");
    let swap = Tensor::new([2, 2], [0.0_f32, 1.0, 1.0, 0.0]).unwrap();
    assert_eq!(run(&session, std::slice::from_ref(&swap)), [swap]);
}

#[test]
fn calls_run_side_by_side_and_a_token_cancels_only_its_own() {
    let [first, second] = [0; 2].map(|_| countdown().compile_with(&options()).unwrap());
    let token = CancelToken::new();
    let bounds = RunOptions::new().cancel_token(&token).timeout(Duration::from_secs(120));
    std::thread::scope(|scope| {
        let calls =
            [&first, &first, &second].map(|session| scope.spawn(|| endless(session, &bounds)));
        for _ in 0..50 {
            [&first, &second].into_iter().for_each(assert_counts);
        }
        assert!(calls.iter().all(|call| !call.is_finished()));
        token.cancel();
        for call in calls {
            assert!(matches!(call.join().unwrap(), Error::Cancelled));
        }
    });
    assert!(matches!(endless(&first, &bounds), Error::Cancelled));
    assert_counts(&first);
}

#[test]
fn an_engine_has_its_own_limits_and_cache() {
    let folder = tempfile::tempdir().unwrap();
    let strict = EngineOptions::new().limit(Limit::TensorBytes, 1000).limit(Limit::Nesting, 0);
    let strict = Engine::new(strict.cache_dir(folder.path()).threads(3));
    let chosen = knok_run::Options::new().engine(&strict);
    let negation = |ty| Model::from(graph(&[ty], |b, x| b.neg(x[0])).unwrap());

    assert_mentions(negation("f32[300]").compile_with(&chosen).unwrap_err(), &["limit of 1000"]);
    assert!(negation("f32[300]").compile_with(&options()).is_ok());
    assert_eq!(strict.scope(|| Limit::Nesting.get()), 0);
    assert_eq!(Limit::Nesting.get(), 64);

    let session = negation("f32[n]").compile_with(&chosen).unwrap();
    assert_eq!(session.threads(), 3);
    assert!(folder.path().read_dir().unwrap().count() > 0);
    let error = session.run_in_order([counting(&[20 << 20])]).unwrap_err();
    assert_mentions(error, &["more memory", "limit of 1000"]);
}

#[cfg(target_os = "linux")]
mod threads {
    use std::path::{Path, PathBuf};

    use super::*;

    const IN_OWN_PROCESS: &str = "KNOK_TEST_OWN_PROCESS";

    fn field(task: &Path, file: &str, key: &str) -> String {
        let text = std::fs::read_to_string(task.join(file)).unwrap_or_default();
        text.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().trim().to_owned()
    }

    fn tasks() -> Vec<PathBuf> {
        Path::new("/proc/self/task")
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect()
    }

    /// The CPUs that each worker may run on.
    fn workers() -> Vec<String> {
        let is_worker = |task: &&PathBuf| field(task, "status", "Name:").starts_with("knok-worker");
        tasks()
            .iter()
            .filter(is_worker)
            .map(|task| field(task, "status", "Cpus_allowed_list:"))
            .collect()
    }

    fn policy(task: &Path) -> String {
        let stat = std::fs::read_to_string(task.join("stat")).unwrap();
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(38).unwrap().to_owned()
    }

    #[test]
    fn ten_sessions_share_one_pool_that_is_pinned_only_if_asked() {
        // Other tests have workers of their own.
        if std::env::var_os(IN_OWN_PROCESS).is_none() {
            let mut child = std::process::Command::new(std::env::current_exe().unwrap());
            child
                .args(["--exact", std::thread::current().name().unwrap()])
                .env(IN_OWN_PROCESS, "1");
            return assert_mentions(
                String::from_utf8(child.output().unwrap().stdout).unwrap(),
                &["1 passed"],
            );
        }
        let caller = Path::new("/proc/thread-self").canonicalize().unwrap();
        let (allowed, usual) = (field(&caller, "status", "Cpus_allowed_list:"), policy(&caller));
        let open = |options| countdown().compile_with(&options).inspect(assert_counts).unwrap();
        let first = open(options());
        let with_one = tasks().len();
        let others = Vec::from_iter((1..10).map(|_| open(options())));
        assert_eq!(tasks().len(), with_one);
        assert_eq!(workers(), vec![allowed.clone(); first.threads() - 1]);

        let token = CancelToken::new();
        std::thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                let seen = Vec::from_iter((0..2000).map(|_| policy(&caller)));
                token.cancel();
                seen
            });
            endless(&first, &RunOptions::new().cancel_token(&token));
            assert!(watcher.join().unwrap().iter().all(|policy| *policy == usual));
        });

        drop((first, others));
        assert_eq!(workers(), Vec::<String>::new());
        let cpus = allowed.split(',').map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            last.parse::<usize>().unwrap() - first.parse::<usize>().unwrap() + 1
        });
        let (cpus, engine) =
            (cpus.sum::<usize>(), Engine::new(EngineOptions::new().pin_threads(true)));
        let _pinned = open(options().engine(&engine).threads(cpus.min(64)));
        assert_eq!(workers().iter().all(|cpu| cpu.parse::<usize>().is_ok()), cpus <= 64);
        assert_eq!(field(&caller, "status", "Cpus_allowed_list:"), allowed);
    }
}
