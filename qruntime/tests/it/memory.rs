//! What a session allocates and keeps.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use qgraph::{DType, Dim, Graph, Op, Tensor};
use qruntime::{Error, Input, Options, Session};

use crate::network::{Network, Random, residual_network, run, session};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
}

/// Counts for each thread, so that tests do not see one another.
struct Counting;

// SAFETY: every call goes to the system's allocator unchanged, and the counters never allocate.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        LIVE_BYTES.set(LIVE_BYTES.get() + layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.set(LIVE_BYTES.get() - layout.size() as isize);
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn more_layers_take_no_more_allocations() {
    let input = [Random::new(0).tensor(DType::F32, &[1, 3, 16, 16])];
    for backend in qruntime::backends() {
        let counts = [0, 12].map(|blocks| {
            let session = session(&residual_network(16, blocks), backend, 1);
            run(&session, &input);
            let before = ALLOCATIONS.get();
            run(&session, &input);
            ALLOCATIONS.get() - before
        });
        assert!(
            counts[0] == counts[1] && counts[0] < 16,
            "{backend}: {counts:?}"
        );
    }
}

#[test]
fn the_unpacked_weights_go_with_the_graph() {
    const BYTES: isize = 4 * 256 * 256;
    let (mut net, x) = Network::new(0, &[256, 1, 1]);
    let y = net.conv(&x, 256, 1, None);
    let graph = net.finish(&[&y]);
    let session = session(&graph, "portable", 1);
    let before = LIVE_BYTES.get();
    drop(graph);
    assert!(before - LIVE_BYTES.get() >= BYTES);
    drop(session);
}

#[test]
fn a_table_that_is_also_a_layer_takes_one_byte_for_each_weight() {
    const SHAPE: [usize; 2] = [512, 512];
    for backend in qruntime::backends()
        .into_iter()
        .filter(|&name| name != "reference")
    {
        for rule in crate::tokens::INPUTS {
            let before = LIVE_BYTES.get();
            let _session = session(&crate::tokens::tied(SHAPE, rule, [0, 0]), backend, 1);
            let each = (LIVE_BYTES.get() - before) as f64 / (SHAPE[0] * SHAPE[1]) as f64;
            assert!((1.0..1.15).contains(&each), "{backend}, {rule:?}: {each}");
        }
    }
}

#[test]
fn the_arena_grows_with_neither_depth_nor_batch() {
    let mut options = Options::default();
    options.max_arena_bytes = 100 << 10;
    let session = Session::new(&residual_network(64, 40), &options).unwrap();
    let outputs = run(
        &session,
        &[Random::new(0).tensor(DType::F32, &[9, 3, 64, 64])],
    );
    assert_eq!(outputs[0].shape(), [9, 10]);
}

#[test]
fn a_huge_value_is_refused_before_it_is_allocated() {
    let mut graph = Graph::new();
    let x = graph.add_input("x", DType::F32, []).unwrap();
    let y = graph
        .add_node(
            "y",
            "",
            Op::Expand {
                shape: Dim::shape(&[1 << 20, 1 << 20]),
            },
            &[x],
        )
        .unwrap();
    graph.add_output("y", y).unwrap();
    let outcome = session(&graph, "portable", 1).run(&[Input::from(&Tensor::scalar(1.0f32))]);
    assert!(matches!(outcome, Err(Error::ArenaLimit { needed, .. }) if needed == 4 << 40));
}
