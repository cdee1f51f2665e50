//! Runs one case on the reference and on the backend, in surroundings that hide no fault.

use std::fmt::{self, Debug};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Barrier;

use bytemuck::Pod;
use proptest::prelude::*;

use super::guard::Guarded;
use super::random::Random;
use crate::{Backend, Error, Reference, Scratch, Serial, Workers};

/// How the backend differs, if it does.
pub(super) type Verdict = Result<(), String>;

/// A few sizes and choices, and what checks a backend on them.
pub(super) struct Case {
    pub choices: String,
    pub check: Box<dyn Fn(&mut Trial<'_>) -> Verdict>,
}

impl Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.choices)
    }
}

pub(super) type Cases = BoxedStrategy<Case>;

/// The [`Cases`] in which each name has a value of its strategy, and `$check` gets a [`Trial`].
macro_rules! cases {
    ([$($name:ident = $strategy:expr),+ $(,)?], $check:expr $(,)?) => {
        ($($strategy,)+)
            .prop_map(move |($($name,)+)| $crate::conformance::trial::Case {
                choices: [$(format!("{}: {:?}", stringify!($name), $name)),+].join(", "),
                check: Box::new($check),
            })
            .boxed()
    };
}
pub(super) use cases;

#[derive(Clone, Copy, Debug)]
pub(super) enum Threads {
    One,
    /// As when the other threads wake too late.
    OneClaimingThree,
    Two,
    Three,
}

impl Threads {
    pub(super) fn any() -> impl Strategy<Value = Self> {
        prop_oneof![
            4 => Just(Self::One),
            2 => Just(Self::OneClaimingThree),
            1 => Just(Self::Two),
            1 => Just(Self::Three),
        ]
    }
}

/// The end of a slice that touches its guard.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    Start,
    End,
}

/// More than the kernels ask for on any case, so that all of what they get is dirty.
const SCRATCH_BYTES: usize = 1 << 20;

struct Crew {
    threads: Threads,
    dirt: u8,
    scratches: [Scratch; 3],
}

impl Workers for Crew {
    fn threads(&self) -> usize {
        match self.threads {
            Threads::One => 1,
            Threads::Two => 2,
            Threads::OneClaimingThree | Threads::Three => 3,
        }
    }

    fn broadcast(&mut self, job: &(dyn Fn(usize, &mut Scratch) + Sync)) {
        let running = match self.threads {
            Threads::OneClaimingThree => 1,
            _ if cfg!(target_family = "wasm") => 1,
            _ => self.threads(),
        };
        let (start, dirt) = (Barrier::new(running), self.dirt);
        let work = &|index, scratch: &mut Scratch| {
            scratch.take([SCRATCH_BYTES])[0].fill(dirt);
            start.wait();
            job(index, scratch);
        };
        let [own, others @ ..] = &mut self.scratches;
        std::thread::scope(|scope| {
            for (index, scratch) in (1..running).zip(others) {
                scope.spawn(move || work(index, scratch));
            }
            work(0, own);
        });
    }
}

pub(super) trait Element: Pod + Debug + Default {
    fn same(self, other: Self) -> bool;
    /// A value that is not the same.
    fn other(self) -> Self;
}

impl Element for u8 {
    fn same(self, other: Self) -> bool {
        self == other
    }

    fn other(self) -> Self {
        self ^ 0x5a
    }
}

impl Element for f32 {
    fn same(self, other: Self) -> bool {
        self.to_bits() == other.to_bits() || (self.is_nan() && other.is_nan())
    }

    fn other(self) -> Self {
        if self.is_nan() { 1.0 } else { Self::NAN }
    }
}

pub(super) struct Trial<'a> {
    backend: &'a dyn Backend,
    crew: Crew,
    /// Where slices touch a guard page.
    side: Side,
    pub random: Random,
    /// The convolution kernel that the backend chose for the last case.
    pub kernel: Option<&'static str>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(backend: &'a dyn Backend, threads: Threads, seed: u64) -> Self {
        let mut random = Random::new(seed);
        let (dirt, scratches) = (random.pick(&[0xff, 0x7f, 0x80]), Default::default());
        Self {
            backend,
            crew: Crew {
                threads,
                dirt,
                scratches,
            },
            // Vectors mostly run over the end.
            side: random.pick(&[Side::Start, Side::End, Side::End, Side::End]),
            random,
            kernel: None,
        }
    }

    pub(super) fn run(&mut self, case: &Case) -> Verdict {
        catch_unwind(AssertUnwindSafe(|| (case.check)(self))).unwrap_or_else(|panic| {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            Err(format!("it panicked: {}", text.unwrap_or("no message")))
        })
    }

    /// Puts an input against a guard page.
    pub(super) fn place<T: Pod>(&self, input: Vec<T>) -> Guarded<T> {
        Guarded::new(&input, self.side)
    }

    /// An input of `len` values, against a guard page.
    pub(super) fn input<T: Pod>(
        &mut self,
        len: usize,
        draw: impl FnMut(&mut Random) -> T,
    ) -> Guarded<T> {
        Guarded::new(&self.random.many(len, draw), self.side)
    }

    /// Both backends' kernels, or none where they refuse for the same reason.
    pub(super) fn pack<K>(
        &self,
        pack: impl Fn(&dyn Backend) -> Result<K, Error>,
    ) -> Result<Option<[K; 2]>, String> {
        match [&Reference, self.backend].map(pack) {
            [Ok(expected), Ok(found)] => Ok(Some([expected, found])),
            [Err(expected), Err(found)] if expected == found => Ok(None),
            [expected, found] => Err(format!(
                "packing gives the error {:?}, not {:?}",
                found.err(),
                expected.err()
            )),
        }
    }

    /// [`Trial::compare_kernels`] for a method of the backend itself.
    pub(super) fn compare<T: Element>(
        &mut self,
        len: usize,
        run: impl Fn(&dyn Backend, &mut [T], &mut dyn Workers),
    ) -> Verdict {
        self.compare_kernels::<&dyn Backend, T>([&Reference, self.backend], len, run)
    }

    /// Calls `run` with the reference's and then the backend's `subject`, on an output of `len` elements.
    ///
    /// The backend's output starts out wrong everywhere, at any alignment, between two margins. Now and then
    /// it runs once more, against a guard page.
    pub(super) fn compare_kernels<K: Copy, T: Element>(
        &mut self,
        [reference, subject]: [K; 2],
        len: usize,
        run: impl Fn(K, &mut [T], &mut dyn Workers),
    ) -> Verdict {
        const MARGIN: usize = 64;
        let start = MARGIN + self.random.below(MARGIN);
        let mut expected = vec![T::default().other(); start + len + MARGIN];
        let inside = start..start + len;
        run(
            reference,
            &mut expected[inside.clone()],
            &mut Serial::default(),
        );
        let mut found = expected.clone();
        for value in &mut found[inside.clone()] {
            *value = value.other();
        }
        let mut guarded =
            (self.random.one_in(4)).then(|| Guarded::new(&found[inside.clone()], self.side));
        for output in guarded
            .as_deref_mut()
            .into_iter()
            .chain([&mut found[inside.clone()]])
        {
            run(subject, output, &mut self.crew);
        }
        let mut wrong = (0..found.len()).filter(|&index| !found[index].same(expected[index]));
        match wrong.next() {
            None => Ok(()),
            Some(index) if inside.contains(&index) => Err(format!(
                "output {} of {len} is {:?}, not {:?} ({} more differ)",
                index - start,
                found[index],
                expected[index],
                wrong.count()
            )),
            Some(_) => Err("it wrote outside its output".into()),
        }
    }
}
