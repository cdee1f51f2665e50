use std::sync::Arc;

use qgraph::Tensor;
use qkernels::{Backend, Reference};

use crate::kernels::Kernels;
use crate::pool::MAX_THREADS;
use crate::{Error, KernelCall, KernelError, Result, default_threads};

/// How a [`Session`](crate::Session) runs. No option changes an output bit, unless a user's
/// kernel does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// One of [`backends`]; the best of them if `None`.
    pub backend: Option<String>,
    /// The number of threads, the caller's included; [`default_threads`] if `None`.
    pub threads: Option<usize>,
    /// Saves memory at some cost in speed, by avoiding algorithms that enlarge the weights.
    pub compact: bool,
    /// The most memory for the intermediate values of one slice of a batch; 16 GiB by default.
    pub max_arena_bytes: usize,
    pub(crate) kernels: Kernels,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            backend: None,
            threads: None,
            compact: false,
            kernels: Kernels::default(),
            max_arena_bytes: usize::try_from(16u64 << 30).unwrap_or(usize::MAX / 2),
        }
    }
}

impl Options {
    /// The same options with this backend.
    pub fn with_backend(mut self, name: impl Into<String>) -> Self {
        self.backend = Some(name.into());
        self
    }

    /// The same options with this many threads.
    pub fn with_threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// Refuses what a session would refuse, without the cost of making one.
    pub fn check(&self) -> Result<()> {
        self.thread_count()?;
        find_backend(self.backend.as_deref()).map(drop)
    }

    /// The same options with a kernel for the users' operators of this name, in place of any body.
    ///
    /// It must depend on its call alone: it may be called from several threads at once, on slices of
    /// a batch, and just once if all its operands are constants. A name that a model lacks is ignored.
    pub fn with_kernel(
        mut self,
        name: impl Into<String>,
        kernel: impl Fn(&KernelCall<'_>) -> Result<Tensor, KernelError> + Send + Sync + 'static,
    ) -> Self {
        self.kernels.insert(name.into(), Arc::new(kernel));
        self
    }

    pub(crate) fn thread_count(&self) -> Result<usize> {
        match self.threads.unwrap_or_else(default_threads) {
            threads @ 1..=MAX_THREADS => Ok(threads),
            threads => Err(Error::Threads(threads)),
        }
    }
}

/// The names of the backends that this CPU can run, best first. The last is `reference`, which
/// fuses nothing and is there to check the others.
pub fn backends() -> Vec<&'static str> {
    available().map(|backend| backend.name()).collect()
}

/// The backends for this kind of CPU that the build lacks, because its C compiler could not compile them.
#[doc(hidden)]
pub fn backends_not_built() -> &'static [&'static str] {
    #[cfg(target_arch = "aarch64")]
    return backend_arm::not_built();
    #[cfg(not(target_arch = "aarch64"))]
    &[]
}

/// The kernels of one of [`backends`], or of the best for `None`.
#[doc(hidden)]
pub fn find_backend(name: Option<&str>) -> Result<Arc<dyn Backend>> {
    let found = available().find(|backend| name.is_none_or(|name| name == backend.name()));
    found.ok_or_else(|| {
        let (name, available) = (name.unwrap_or_default().to_owned(), backends());
        match backends_not_built().contains(&name.as_str()) {
            true => Error::BackendNotBuilt { name, available },
            false => Error::Backend { name, available },
        }
    })
}

fn available() -> impl Iterator<Item = Arc<dyn Backend>> {
    let everywhere = [
        // It would be the same instructions again, in a file that every visitor downloads.
        #[cfg(not(target_feature = "simd128"))]
        qkernels::portable(),
        Arc::new(Reference) as Arc<dyn Backend>,
    ];
    let tuned = [
        backend_x86::available(),
        #[cfg(target_arch = "aarch64")]
        backend_arm::available(),
        #[cfg(target_arch = "wasm32")]
        backend_wasm::available(),
    ];
    tuned.into_iter().flatten().chain(everywhere)
}

/// The options as the program and its plans need them.
pub(crate) struct Target {
    pub backend: Arc<dyn Backend>,
    pub kernels: Kernels,
    pub compact: bool,
    /// Whether large float layers read the graph's weights, and pack no copy.
    pub shares_floats: bool,
    pub max_arena_bytes: usize,
}

impl Target {
    pub fn new(options: &Options) -> Result<Self> {
        Ok(Self {
            backend: find_backend(options.backend.as_deref())?,
            kernels: options.kernels.clone(),
            compact: options.compact,
            shares_floats: false,
            max_arena_bytes: options.max_arena_bytes,
        })
    }

    /// Refuses what would take more memory than the arena may.
    pub fn check_memory(&self, needed: usize) -> Result<()> {
        let limit = self.max_arena_bytes.min(isize::MAX as usize);
        (needed <= limit)
            .then_some(())
            .ok_or(Error::ArenaLimit { needed, limit })
    }

    pub fn fuses(&self) -> bool {
        self.backend.name() != Reference.name()
    }
}
