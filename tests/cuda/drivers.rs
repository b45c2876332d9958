//! Other kinds of driver: older, poorer, or with another order of execution. The driver is opened
//! once for a process, so each runs in its own.

use rawbuf::internals::memory::GuardOptions;
use rawbuf::internals::redzone::RedzoneAllocator;
use rawbuf::{Client, ClientOptions, Code, RawBuffer};

use crate::common::{assert_fails, contents, holding, memory, ordered, wait};
use crate::fake::{Fake, library_without, rerun};

#[test]
fn any_order_of_execution_gives_the_same_bytes() {
    for schedule in ["eager", "random:1"] {
        rerun("same_as_cpu::", &[("FAKE_CUDA_SCHEDULE", schedule)]);
    }
}

#[test]
fn the_older_batch_call_or_none_will_do() {
    for missing in ["cuMemcpyBatchAsync_v2", "cuMemcpyBatchAsync"] {
        rerun("same_as_cpu::copies_in", &[("TEST_DRIVER", &library_without(missing))]);
    }
}

#[test]
fn devices_that_are_no_peers_copy_through_the_host() {
    rerun("same_as_cpu::copies_in_batches", &[("FAKE_CUDA_PEER", "0")]);
}

#[test]
fn frees_that_block_cause_no_deadlock() {
    let settings = [("FAKE_CUDA_FREE_BLOCKS", "1"), ("RAWBUF_ALLOCATOR", "platform")];
    rerun("same_as_cpu::copies_in_batches", &settings);
}

#[test]
fn without_a_ptx_compiler_copies_work_and_guards_say_why_not() {
    rerun("same_as_cpu::copies_in", &[("FAKE_CUDA_JIT", "0")]);
    rerun("child_has_no_kernels", &[("FAKE_CUDA_JIT", "0")]);
}

#[test]
fn a_compiler_that_is_older_than_our_ptx_leaves_copies_working() {
    const UNSUPPORTED_PTX_VERSION: u32 = 222;
    let fake = Fake::take();
    let client_whose_load_failed = |nth| {
        let client = fake.client(&[]);
        fake.fail_call(nth, UNSUPPORTED_PTX_VERSION);
        drop(RawBuffer::allocate(memory(&client), 2));
        fake.fail_call(0, 0);
        fake.failed_call().filter(|call| call == "cuModuleLoadData").map(|_| client)
    };
    let client = (1..20).find_map(client_whose_load_failed).unwrap();
    let raw = holding(memory(&client), b"ok").unwrap();
    assert_eq!(contents(&raw), b"ok");
    let filled = ordered::fill(&raw, 0, 2, &[1, 2], &[]).unwrap();
    assert_fails(wait(&filled), Code::Internal, "cuModuleLoadData");
}

#[test]
#[ignore = "another test runs it, in a process with no PTX compiler"]
fn child_has_no_kernels() {
    let (_fake, client) = Fake::with_client(&[]);
    let redzones = RedzoneAllocator::new(memory(&client), GuardOptions::default()).unwrap();
    assert_fails(redzones.allocate("out", 1), Code::Internal, "JIT_COMPILER_NOT_FOUND");
}

#[test]
fn an_unusable_driver_is_named_and_the_cpu_still_works() {
    let lacking = library_without("cuMemPoolTrimTo");
    for (setting, cause) in [
        (("TEST_DRIVER", lacking.as_str()), "lacks the function cuMemPoolTrimTo"),
        (("FAKE_CUDA_VERSION", "11080"), "serves version 11.8, but 12.0 or later is needed"),
        (("FAKE_CUDA_DEVICES", "0"), "NO_DEVICE"),
    ] {
        rerun("child_has_no_cuda", &[setting, ("TEST_CAUSE", cause)]);
    }
}

#[test]
#[ignore = "another test runs it, in a process with an unusable driver"]
fn child_has_no_cuda() {
    let (fake, cause) = (Fake::take(), std::env::var("TEST_CAUSE").unwrap());
    assert_fails(fake.try_client(&[]).map(drop), Code::Unavailable, &cause);
    let cpu = Client::new(&ClientOptions::default()).unwrap();
    assert_eq!(contents(&holding(memory(&cpu), b"ok").unwrap()), b"ok");
}
