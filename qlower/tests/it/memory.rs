//! Calibration and comparison must stream.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use qlower::data::{Sample, Samples, Source};
use qlower::{QuantizeOptions, SessionOptions};

use crate::support::*;

thread_local! {
    /// This thread's live bytes and their peak, so that other tests do not count.
    static BYTES: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

fn count(change: isize) {
    let (live, peak) = BYTES.get();
    BYTES.set((live + change, peak.max(live + change)));
}

// SAFETY: every request goes to the system's allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller keeps `alloc`'s contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller keeps `dealloc`'s contract, and the block came from `System`.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// So many images, each made when it is asked for.
struct Generated(usize);

impl Source for Generated {
    fn len(&self) -> usize {
        self.0
    }

    fn samples(&self) -> Samples<'_> {
        Box::new((0..self.0).map(|seed| Ok(Sample::new("image", vec![images(seed as u64, 1)]))))
    }
}

#[test]
fn ten_times_the_samples_take_the_same_memory() {
    let model = resnet(None);
    let mut options = QuantizeOptions::default();
    options.session = SessionOptions::default().with_threads(1);
    let peak = |samples| {
        BYTES.set((0, 0));
        model.quantize(&Generated(samples), &options).unwrap();
        BYTES.get().1
    };
    let (few, many) = (peak(130), peak(1300));
    // Keeping as little as one number for each sample would show.
    assert!(few > 0 && many - few < 1170 * 4, "{few} bytes, then {many}");
}

#[test]
fn comparing_ten_times_the_samples_takes_the_same_memory() {
    let float = resnet(None);
    let quantized = quantize(&float, &images(0, 4));
    let mut options = crate::compare::untimed();
    options.session = SessionOptions::default().with_threads(1);
    let peak = |samples| {
        BYTES.set((0, 0));
        float
            .compare(&quantized, &Generated(samples), &options)
            .unwrap();
        BYTES.get().1
    };
    let (few, many) = (peak(130), peak(1300));
    assert!(few > 0 && many - few < 1170 * 4, "{few} bytes, then {many}");
}

#[test]
fn a_model_that_becomes_a_session_is_not_held_twice() {
    const WIDTH: usize = 256;
    const LAYERS: usize = 8;
    let mut net = Net::default();
    let shape = qlower::qgraph::Dim::shape(&[1, WIDTH]);
    let x = net.0.add_input("x", qlower::DType::F32, shape).unwrap();
    let y = (0..LAYERS).fold(x, |x, _| net.linear("layer", x, WIDTH));
    let model = net.finish(&[y]);
    BYTES.set((0, 0));
    model
        .into_session(&SessionOptions::default().with_threads(1))
        .unwrap();
    let (growth, weights) = (BYTES.get().1, (4 * LAYERS * WIDTH * WIDTH) as isize);
    assert!(growth < weights / 2, "{growth} bytes beside {weights}");
}

#[test]
fn a_step_allocates_nothing() {
    let model = crate::decoder::quantized_decoder(true);
    for backend in qlower::qruntime::backends()
        .into_iter()
        .filter(|&name| name != "reference")
    {
        let options = SessionOptions::default()
            .with_backend(backend)
            .with_threads(1);
        let (session, memory) = (model.session(&options).unwrap(), crate::decoder::memory(0));
        let mut state = session.new_state(&[(&memory).into()]).unwrap();
        state.reserve(200);
        for token in 0..200i64 {
            BYTES.set((0, 0));
            session
                .step_last(&mut state, &[qlower::Input::new(&[1, 1], &[token % 7])])
                .unwrap();
            assert!(token == 0 || BYTES.get() == (0, 0), "{backend}, at {token}");
        }
    }
}

#[test]
fn a_generated_token_allocates_nothing() {
    let (model, memory) = (
        crate::decoder::quantized_decoder(true),
        crate::decoder::memory(0),
    );
    let session = model
        .session(&SessionOptions::default().with_threads(1))
        .unwrap();
    let mut options = model.generation_options();
    (options.do_sample, options.top_k, options.top_p) = (true, 2, 0.9);
    (options.repetition_penalty, options.max_new_tokens) = (1.2, Some(150));
    let mut state = session.new_state(&[(&memory).into()]).unwrap();
    let mut tokens = session.stream(&mut state, &[1, 2, 3], &options).unwrap();
    // The prompt and a single token each need a plan.
    assert!(tokens.nth(1).unwrap().is_ok());
    BYTES.set((0, 0));
    assert_eq!(tokens.by_ref().map_while(Result::ok).count(), 148);
    assert_eq!(
        (BYTES.get(), tokens.stop()),
        ((0, 0), Some(qlower::Stop::Length))
    );
}
