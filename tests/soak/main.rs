//! Sixteen threads do random operations on shared objects while failures are injected.
//!
//! After each round every byte must match its model, every event must have settled, and all memory
//! must be back. `SOAK_SECONDS` makes it a long run, and `SOAK_SEED` another one. The seed fixes what
//! each thread tries, but not how the threads interleave.

#[path = "../common/mod.rs"]
mod common;
#[path = "../cuda/fake.rs"]
#[allow(dead_code, reason = "the CUDA tests use the rest")]
mod fake;

mod footprint;
mod origins;
mod peers;
mod raw_arrays;
mod round_trips;
mod tracked_buffers;
mod views;
mod worker;
mod world;

use std::sync::atomic::Ordering::Relaxed;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use fake::Fake;
use fastrand::Rng;
use footprint::Footprint;
use worker::Worker;
use world::{DriverFault, Round, World};

const THREADS: usize = 16;
const STEPS_PER_ROUND: usize = 200;
/// These fill the caches and start the threads, so memory is measured after them.
const WARM_UP_ROUNDS: usize = 2;
const LEAST_ROUNDS: usize = 6;
const ROUNDS_PER_REPORT: usize = 25;
const TICK: Duration = Duration::from_micros(200);
/// A minute or more. Ticks, unlike the clock, stand still while the process is stopped.
const TICKS_OF_A_HANG: usize = 300_000;

fn setting(name: &str) -> u64 {
    std::env::var(name).map_or(0, |text| text.parse().expect(name))
}

#[test]
fn on_the_cpu() {
    on("cpu", false);
}

#[test]
fn on_the_fake_cuda_driver() {
    on("cuda", false);
}

#[test]
#[ignore = "it needs NIXL, which `scripts/test.sh rust` installs"]
fn with_agents_on_the_cpu() {
    on("cpu", true);
}

#[test]
#[ignore = "it needs NIXL, which `scripts/test.sh rust` installs"]
fn with_agents_on_the_fake_cuda_driver() {
    on("cuda", true);
}

fn on(backend: &'static str, has_agents: bool) {
    // Memory is measured for the whole process, so the tests take turns.
    let fake = Fake::take();
    footprint::use_no_more_arenas();
    let has_driver = backend == "cuda";
    soak(World::new(backend, has_agents), has_driver.then_some(&fake));
    if has_driver {
        fake.assert_all_released("after the context was lost");
        fake.recover();
    }
}

fn soak(world: World, fake: Option<&Fake>) {
    let (seed, duration) = (setting("SOAK_SEED"), Duration::from_secs(setting("SOAK_SECONDS")));
    let (backend, mut rng, start) = (world.backend, Rng::with_seed(seed), Instant::now());
    let (mut rounds, mut warm) = (0, None);
    while rounds < LEAST_ROUNDS || start.elapsed() < duration {
        // Every other round has no fault of the driver to excuse a failure with.
        let faults = fake.filter(|_| rounds % 2 == 1).zip(Some(DriverFault::Passing));
        run_round(&world, &mut rng, faults);
        rounds += 1;
        if rounds >= WARM_UP_ROUNDS {
            let now = warm.get_or_insert_with(|| Footprint::measure(&world)).assert_flat(&world);
            if rounds % ROUNDS_PER_REPORT == 0 {
                println!("{backend}: after {rounds} rounds, {now:?}");
            }
        }
    }
    println!("{backend}: warm {:?}, at the end {:?}", warm.unwrap(), Footprint::measure(&world));
    if let Some(fake) = fake {
        run_round(&world, &mut rng, Some((fake, DriverFault::Lasting)));
        rounds += 1;
    }
    let (took, tally) = (start.elapsed(), &world.tally);
    println!("{backend}: seed {seed}, {rounds} rounds in {took:.0?}: {tally:?}");
    tally.assert_all_happened(fake.is_some(), world.has_agents);
}

fn run_round(world: &World, rng: &mut Rng, faults: Option<(&Fake, DriverFault)>) {
    let round = Round::new(world, faults.map(|(_, fault)| fault), rng);
    std::thread::scope(|scope| {
        let workers = [(); THREADS].map(|()| {
            let worker = Worker::new(&round, rng.fork());
            scope.spawn(|| worker.run(STEPS_PER_ROUND))
        });
        supervise(&round, &workers, rng, faults);
    });
    faults.inspect(|(fake, _)| fake.fail_call(0, 0));
    round.finish();
    world.assert_all_given_back();
}

/// Until the workers end: runs the errands that they may all be waiting for, injects the driver's
/// faults, and watches for a hang.
fn supervise(
    round: &Round,
    workers: &[ScopedJoinHandle<()>],
    rng: &mut Rng,
    faults: Option<(&Fake, DriverFault)>,
) {
    let (tally, mut is_armed) = (&round.world.tally, false);
    let (mut seen, mut still_ticks) = (0, 0);
    while !workers.iter().all(ScopedJoinHandle::is_finished) {
        std::thread::sleep(TICK);
        while round.run_errand() {}
        if let Some((fake, fault)) = faults
            && (!is_armed || fault == DriverFault::Passing && fake.failed_call().is_some())
        {
            tally.driver_faults.fetch_add(1, Relaxed);
            fake.fail_call(rng.u64(1..2000), fault as u32);
            is_armed = true;
        }
        let operations = tally.operations.load(Relaxed);
        still_ticks = if operations == seen { still_ticks + 1 } else { 0 };
        seen = operations;
        if still_ticks == TICKS_OF_A_HANG {
            // A panic would wait for the workers.
            eprintln!("an event was left pending, or the threads are deadlocked: {tally:?}");
            std::process::abort();
        }
    }
}
