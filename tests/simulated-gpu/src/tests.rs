//! The simulator must itself catch each mistake that it is trusted to catch.

use crate::Violation;
use crate::machine::{Counters, GlobalMemory, Grid, Launch, Random};
use crate::ptx::parse;
use std::sync::Arc;

/// Runs `body` in blocks of 64 threads. `%rd0` points to 64 zeroed words followed by one that is uninitialised,
/// `%rd1` to the thread's word there, and `%rd2` to its word in shared memory; `%r0` is its number.
fn run(blocks: u32, body: &str) -> Result<Vec<u32>, Violation> {
    run_and_count(blocks, body).map(|(words, _)| words)
}

fn run_and_count(blocks: u32, body: &str) -> Result<(Vec<u32>, Counters), Violation> {
    let text = format!(
        ".target sm_75 .entry test(.param .u64 data) {{
            .reg .b64 %rd<9>; .reg .b32 %r<9>; .reg .pred %p<9>; .shared .b32 tile[64];
            ld.param.b64 %rd0, [data]; mov.u32 %r0, %tid.x;
            mad.wide.u32 %rd1, %r0, 4, %rd0; mad.wide.u32 %rd2, %r0, 4, tile;
            {body} }}"
    );
    let kernel = Arc::new(parse(&text, &mut |_| 0)?.kernels.remove(0));
    let mut memory = GlobalMemory::default();
    let data = memory.allocate(260);
    memory.write(data, &[0; 256])?;
    let mut launch = Launch::new(Grid { kernel, blocks, threads: 64, parameters: vec![data.to_le_bytes().into()] }, 1);
    let mut random = Random(7);
    while !launch.advance(&mut memory, &mut random)? {}
    let words = memory.read(data, 256)?.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    Ok((words, memory.counters))
}

fn assert_caught(blocks: u32, body: &str, violation: &str) {
    let outcome = run(blocks, body);
    assert!(outcome.as_ref().is_err_and(|found| found.contains(violation)), "{body}: {outcome:?}");
}

#[test]
fn mistakes_are_caught() {
    for (body, violation) in [
        ("st.global.b32 [%rd1+8], 1;", "out of bounds"),
        ("st.shared.b32 [%rd2+4], 1;", "out of bounds"),
        ("st.global.b32 [%rd2], 1;", "wrong state space"),
        ("ld.global.b32 %r1, [%rd1+4];", "uninitialised"),
        ("ld.shared.b32 %r1, [%rd2];", "uninitialised"),
        ("ld.global.b32 %r1, [%rd0+2];", "misaligned"),
        ("st.shared.b32 [tile], %r0;", "race on shared"),
        ("st.shared.b32 [%rd2], 1; bar.sync 0; ld.shared.b32 %r1, [tile]; st.shared.b32 [%rd2], 2;", "race on shared"),
        ("st.global.b32 [%rd1], 1; ld.global.nc.b32 %r1, [%rd1];", "non-coherent"),
        ("setp.lt.u32 %p0, %r0, 40; @%p0 bar.sync 0;", "divergent barrier"),
        ("setp.eq.u32 %p0, %r0, 3; @%p0 ret; shfl.sync.up.b32 %r1, %r0, 1, 0, -1;", "divergent barrier"),
        ("cp.async.ca.shared.global [%rd2], [%rd1], 4; bar.sync 0; ld.shared.b32 %r1, [%rd2];", "uninitialised"),
        ("ld.global.v4.b32 {%r1, %r2, %r3, %r4}, [%rd0+8];", "misaligned"),
        ("tanh.approx.f32 %r1, %r0;", "unknown instruction"),
    ] {
        assert_caught(1, body, violation);
    }
}

#[test]
fn a_barrier_orders_shared_memory() {
    let reverse = "st.shared.b32 [%rd2], %r0; bar.sync 0; sub.s32 %r1, 63, %r0; mad.wide.u32 %rd3, %r1, 4, tile;
                   ld.shared.b32 %r2, [%rd3]; st.global.b32 [%rd1], %r2;";
    assert_eq!(run(1, reverse), Ok((0..64).rev().collect()));
    assert!(run(1, &reverse.replace("bar.sync 0;", "")).is_err());
}

#[test]
fn sectors_bank_conflicts_and_shuffles_are_counted() {
    let body = "ld.global.b32 %r1, [%rd0]; st.shared.b32 [%rd2], %r1; bar.sync 0;
                and.b32 %r2, %r0, 1; mad.wide.u32 %rd3, %r2, 128, tile; ld.shared.b32 %r3, [%rd3];
                shfl.sync.up.b32 %r3, %r3, 1, 0, -1; st.global.b32 [%rd1], %r3;";
    let of_two_warps = Counters {
        loads: 2,
        load_sectors: 2,
        stores: 2,
        store_sectors: 8,
        bank_conflicts: 2,
        shuffles: 2,
        ..Counters::default()
    };
    assert_eq!(run_and_count(1, body).map(|(_, counters)| counters), Ok(of_two_warps));
}

#[test]
fn shuffles_stay_in_their_segment() {
    let shifted = run(1, "shfl.sync.down.b32 %r1, %r0, 1, 0x181f, -1; st.global.b32 [%rd1], %r1;");
    assert_eq!(shifted, Ok((0..64).map(|k| if k % 8 == 7 { k } else { k + 1 }).collect()));
}

#[test]
fn a_lock_needs_acquire_and_release() {
    let count = "spin: atom.acquire.gpu.global.cas.b32 %r1, [%rd0], 0, 1; setp.ne.b32 %p0, %r1, 0; @%p0 bra spin;
                 ld.global.b32 %r2, [%rd0+4]; add.s32 %r2, %r2, 1; st.global.b32 [%rd0+4], %r2;
                 st.release.gpu.global.b32 [%rd0], 0;";
    assert_eq!(run(5, count).map(|words| words[1]), Ok(5 * 64));
    assert_caught(5, &count.replace("acquire", "relaxed"), "race on global");
    assert_caught(5, &count.replace("release", "relaxed"), "race on global");
}

#[test]
fn arithmetic_follows_the_manual() {
    for (statement, expected) in [
        ("shr.s32 %r1, -8, 40", u32::MAX),
        ("shl.b32 %r1, 1, 32", 0),
        ("mul.hi.s32 %r1, -2, 3", u32::MAX),
        ("bfe.s32 %r1, 0xf0, 4, 4", u32::MAX),
        ("prmt.b32 %r1, 0x80332211, 0x44, 0xb410U", 0xff44_2211),
        ("cvt.rzi.s32.f32 %r1, 0f4F800000", i32::MAX as u32),
        ("cvt.rn.f16.f64 %r1, 0d3FF0020000000001", 0x3c01),
        ("min.f32 %r1, 0f7FC00000, 0f3F800000", 0x3f80_0000),
        ("sub.rn.f32.f16 %r1, 0x4200, 0f3F800000", 2f32.to_bits()),
        ("fma.rn.f32.f16 %r1, 0x4200, 0x4000, 0f3F800000", 7f32.to_bits()),
        ("add.cc.u32 %r2, -1, 1; addc.u32 %r1, 2, 3", 6),
    ] {
        let words = run(1, &format!("{statement}; st.global.b32 [%rd1], %r1;"));
        assert_eq!(words.map(|words| words[0]), Ok(expected), "{statement}");
    }
}
