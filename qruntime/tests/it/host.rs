//! A host program that has turned flush-to-zero on.
#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

use std::arch::asm;
use std::hint::black_box;

use qgraph::{Binary, Op, Tensor};

use crate::network::{Network, run, session};

fn flush_to_zero() {
    // SAFETY: it changes only the arithmetic of this thread, as the hosts in question do.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("ldmxcsr [{}]", in(reg) &0x9fc0u32);
        #[cfg(target_arch = "aarch64")]
        asm!("msr fpcr, {}", in(reg) 1u64 << 24);
    }
}

#[test]
fn denormals_survive_on_every_thread_and_the_host_keeps_its_setting() {
    const LEN: usize = 1 << 19;
    let (mut net, x) = Network::new(0, &[LEN]);
    let doubled = net.apply(Op::Binary(Binary::Add), &[&x, &x], None);
    let graph = net.finish(&[&doubled]);
    let tiny = f32::from_bits(21);
    let input = [Tensor::new([1, LEN], vec![tiny; LEN]).unwrap()];
    let host = std::thread::spawn(move || {
        flush_to_zero();
        let session = session(&graph, "portable", 3);
        for _ in 0..5 {
            assert!(run(&session, &input)[0].bytes() == 42u32.to_ne_bytes().repeat(LEN));
        }
        assert_eq!((black_box(tiny) + black_box(tiny)).to_bits(), 0);
    });
    host.join().unwrap();
}
