//! Small hand-written kernels: what instructions compute, and each check that can stop a kernel.

use ptx_interpreter::{Fault, Module};

use crate::flat::{BASE, Flat};

/// `body` finds the address of 64 bytes of global memory in `%out`, and its thread's index in `%t`.
fn module(body: &str) -> Result<Module, String> {
    Module::parse(&format!(
        ".version 8.0
        .visible .entry test(.param .u64 out) .maxntid 4, 2, 1 {{
            .reg .b64 %out, %t, %a, %b, %r;
            .reg .pred %p;
            .shared .align 8 .b8 tile[16];
            ld.param.u64 %out, [out]; // a comment; with a semicolon
            mov.u32 %t, %tid.x;
            {body};
        }}"
    ))
}

/// Returns the first word of global memory.
fn run(blocks: u32, threads: u32, body: &str) -> Result<u64, Fault> {
    let (module, mut memory) = (module(body).unwrap(), Flat(vec![0; 64]));
    let kernel = module.kernel("test").unwrap();
    kernel.run([blocks, 1, 1], [threads, 1, 1], &[BASE.to_le_bytes().into()], &mut memory)?;
    Ok(u64::from_le_bytes(memory.0[..8].try_into().unwrap()))
}

/// Each case leaves its result in `%r`.
fn check(ty: &str, cases: &[(&str, u64)]) {
    for &(body, expected) in cases {
        let result = run(1, 1, &format!("{body}; st.global.{ty} [%out], %r"));
        assert_eq!(result, Ok(expected), "{body}");
    }
}

fn assert_stops(blocks: u32, threads: u32, body: &str, cause: &str) {
    let message = run(blocks, threads, body).expect_err(body).to_string();
    assert!(message.contains(cause), "{body}: {message}");
}

#[test]
fn integer_arithmetic() {
    let narrow = [
        ("add.s32 %a, -1, 2; shr.u32 %r, %a, 0", 1),
        ("sub.s32 %r, 1, 2", 0xFFFF_FFFF),
        ("div.s32 %r, -7, 2", 0xFFFF_FFFD),
        ("div.u32 %r, -7, 2", 0x7FFF_FFFC),
        ("rem.s32 %r, -7, 2", 0xFFFF_FFFF),
        ("mul.hi.u32 %r, -1, 16", 15),
        ("mad.lo.s32 %r, 3, -4, 20", 8),
        ("min.s32 %r, -1, 1", 0xFFFF_FFFF),
        ("min.u32 %r, -1, 1", 1),
        ("abs.s32 %r, -5", 5),
    ];
    check("u32", &narrow);
    let wide = [
        ("mul.wide.s32 %r, -2, 3", -6_i64 as u64),
        ("mul.wide.u32 %r, -1, 2", 0x1_FFFF_FFFE),
        ("mul.hi.u64 %r, -1, -1", u64::MAX - 1),
        ("mul.hi.s64 %r, -1, -1", 0),
        ("mov.b64 %r, {-1, 2}", 0x2_FFFF_FFFF),
        ("shl.b64 %r, 1, 64", 0),
    ];
    check("u64", &wide);
}

#[test]
fn bit_operations() {
    let cases = [
        ("shr.s32 %r, 0x80000000, 40", 0xFFFF_FFFF),
        ("shr.u32 %r, -1, 28", 15),
        ("shf.l.wrap.b32 %r, 0x80000001, 0x80000001, 33", 3),
        ("bfe.u32 %r, 0xABCD, 4, 8", 0xBC),
        ("bfe.s32 %r, 0xABCD, 4, 8", 0xFFFF_FFBC),
        ("bfi.b32 %r, 0xF12, 0xABCD, 4, 8", 0xA12D),
        ("prmt.b32 %r, 0x33221180, 0x77665544, 0x8714", 0xFF77_1144),
        ("clz.b32 %r, 0x100", 23),
        ("popc.b32 %r, -1", 32),
        ("brev.b32 %r, 1", 0x8000_0000),
        ("bfind.u32 %r, 0x100", 8),
        ("{ .reg .b32 low; mov.b64 {low, %r}, 0x700000005; }", 7),
        ("setp.lt.s32 %p, -1, 0; not.pred %p, %p; selp.b32 %r, 1, 2, %p", 2),
    ];
    check("u32", &cases);
}

#[test]
fn floats_and_conversions() {
    let bits = |value: f32| value.to_bits().into();
    let cases = [
        ("add.rn.f32 %r, 0f3F800000, 0f40000000", bits(3.0)),
        ("div.rn.f32 %r, 0f3F800000, 0f40400000", bits(1.0 / 3.0)),
        ("max.f32 %r, 0f7FC00000, 0fBF800000", bits(-1.0)),
        ("min.f32 %r, 0f00000000, 0f80000000", bits(-0.0)),
        ("neg.f64 %a, 0d4000000000000000; cvt.rn.f32.f64 %r, %a", bits(-2.0)),
        ("setp.ne.f32 %p, 0f7FC00000, 0f00000000; selp.b32 %r, 1, 0, %p", 0),
        ("setp.gtu.f32 %p, 0f7FC00000, 0f00000000; selp.b32 %r, 1, 0, %p", 1),
        ("cvt.rn.f32.s32 %r, -3", bits(-3.0)),
        ("cvt.rni.s32.f32 %r, 0f40200000", 2),
        ("cvt.rzi.s32.f32 %r, 0f7F800000", 0x7FFF_FFFF),
        ("cvt.s32.s8 %r, 0x180", 0xFFFF_FF80),
        ("cvt.sat.u8.s32 %r, 300", 255),
        ("st.global.u8 [%out+9], 0x80; ld.global.nc.s8 %r, [%out+9]", 0xFFFF_FF80),
    ];
    check("u32", &cases);
}

#[test]
fn atomics_combine_threads_and_blocks() {
    let sum = "setp.eq.u32 %p, %t, 0; @%p st.shared.u32 [tile], 0; bar.sync 0;
        atom.shared.add.u32 %a, [tile], %t; bar.sync 0; @!%p bra DONE;
        cvta.shared.u64 %b, tile; ld.u32 %a, [%b]; red.global.add.u32 [%out], %a; DONE: ret";
    assert_eq!(run(3, 8, sum), Ok(3 * 28));
    assert_eq!(run(1, 8, "add.u32 %a, %t, 5; atom.global.cas.b32 %b, [%out], 0, %a"), Ok(5));
}

#[test]
fn bad_addresses_fault() {
    let vector = "ld.global.v4.u32 {%a, %a, %a, %a}, [%out+8]";
    assert_eq!(run(1, 1, vector), Err(Fault::MisalignedAddress(BASE + 8)));
    assert_eq!(run(1, 1, "st.shared.u32 [tile+2], 0"), Err(Fault::MisalignedAddress(2)));
    assert_eq!(run(1, 1, "st.global.u8 [%out+-1], 0"), Err(Fault::IllegalAddress(BASE - 1)));
    assert_eq!(run(1, 1, "st.shared.u8 [tile+16], 0"), Err(Fault::IllegalAddress(16)));
    assert_eq!(run(1, 1, "ld.param.u64 %a, [out+8]"), Err(Fault::IllegalAddress(8)));
}

#[test]
fn each_block_must_write_shared_memory_before_reading_it() {
    assert_stops(1, 1, "st.shared.u8 [tile], 0; ld.shared.u16 %a, [tile]", "uninitialised");
    let body = "setp.eq.u32 %p, %ctaid.x, 0; @%p st.shared.u8 [tile], 0; ld.shared.u8 %a, [tile]";
    assert_eq!(run(1, 1, body), Ok(0));
    assert_stops(2, 1, body, "uninitialised");
}

#[test]
fn shared_accesses_race_unless_alike_or_parted_by_a_barrier() {
    let (read, write) = ("ld.shared.u32 %a, [tile]", "st.shared.u32 [tile], 1");
    let accesses = [read, write, "red.shared.add.u32 [tile], 1"];
    let start = format!("setp.eq.u32 %p, %t, 0; @%p {write}; bar.sync 0");
    for (first, second) in accesses.into_iter().flat_map(|a| accesses.map(|b| (a, b))) {
        assert_eq!(run(1, 2, &format!("{start}; @%p {first}; bar.sync 0; @!%p {second}")), Ok(0));
        let together = format!("{start}; @%p {first}; @!%p {second}");
        if first == second && first != write {
            assert_eq!(run(1, 2, &together), Ok(0));
        } else {
            assert_stops(1, 2, &together, "race");
        }
    }
}

#[test]
fn a_thread_may_not_read_global_memory_that_another_writes_before_a_barrier() {
    let start = "setp.eq.u32 %p, %t, 0; @%p st.global.u8 [%out+11], 1";
    assert_stops(1, 2, &format!("{start}; ld.global.u32 %a, [%out+8]"), "race");
    assert_stops(1, 8, &format!("ld.global.u8 %a, [%out+11]; {start}"), "race");
    for rest in
        ["bar.sync 0; ld.u8 %a, [%out+11]", "@%p ld.u8 %a, [%out+11]", "ld.u8 %a, [%out+12]"]
    {
        assert_eq!(run(1, 2, &format!("{start}; {rest}")), Ok(0));
    }
}

#[test]
fn all_live_threads_must_reach_the_same_barrier() {
    let start = "setp.eq.u32 %p, %t, 0";
    assert_stops(1, 2, &format!("{start}; @%p bar.sync 0; bar.sync 0"), "different barriers");
    assert_eq!(run(1, 2, &format!("{start}; @%p ret; bar.sync 0")), Ok(0));
}

#[test]
fn bad_launches_and_traps_fault() {
    assert_stops(1, 9, "ret", "1 to 8 threads");
    assert_stops(0, 1, "ret", "grid [0, 1, 1]");
    assert_stops(1, 1, "trap", "trapped");
    let module = module("ret").unwrap();
    let result = module.kernel("test").unwrap().run([1; 3], [1; 3], &[], &mut Flat(vec![]));
    assert_eq!(result, Err(Fault::Other("parameters have sizes [], not [8]".into())));
}

#[test]
fn what_cannot_run_is_refused_at_load() {
    for body in [
        "sin.approx.f32 %a, %b",
        "add.rz.f32 %a, %b, %b",
        "add.s32 %a, %b",
        "add.s32 %a, %b, %undeclared",
        "mov.u32 %tid.x, 0",
        "ld.local.u32 %a, [%b]",
        "bra NOWHERE",
        ".local .b8 depot[8]",
    ] {
        assert!(module(body).err().expect(body).contains(body));
    }
    assert!(Module::parse("not PTX").is_err());
    assert!(Module::parse(".version 8.0 .entry test() { ret;").is_err());
}
