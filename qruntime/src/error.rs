use crate::pool::MAX_THREADS;

/// Why a session cannot be made, or a run is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No backend of that name runs here.
    #[error("this CPU has no backend named {name:?}; choose one of: {}", available.join(", "))]
    Backend {
        /// What was asked for.
        name: String,
        /// What there is, best first.
        available: Vec<&'static str>,
    },
    /// The C compiler could not compile that backend.
    #[error(
        "this build lacks the backend {name:?}; build with a newer C compiler, or choose one of: {}",
        available.join(", ")
    )]
    BackendNotBuilt {
        /// What was asked for.
        name: String,
        /// What there is, best first.
        available: Vec<&'static str>,
    },
    /// The thread count is out of range.
    #[error("cannot run on {0} threads; choose from 1 to {MAX_THREADS}")]
    Threads(usize),
    /// The inputs or the watched values do not fit the graph.
    #[error(transparent)]
    Graph(#[from] qgraph::Error),
    /// Users' operators have neither a body nor a kernel.
    #[error(
    "qlower cannot run {}, for lack of a body or a kernel; from Rust or Python, give the model a body \
         with `define` and save it, or register a kernel under that name (see docs/editing.md)",
    operators.join(", ")
)]
    NoKernel {
        /// Their names.
        operators: Vec<String>,
    },
    /// A layer cannot run.
    #[error("layer {layer:?}: {reason}")]
    Layer {
        /// Its module path, or the name of its result.
        layer: String,
        /// Why not.
        reason: String,
    },
    /// The intermediate values need more than [`Options::max_arena_bytes`](crate::Options).
    #[error(
        "these inputs need {needed} bytes of working memory and the limit is {limit}; \
         use smaller inputs, or raise it with `{}`",
        qgraph::Hint::RaiseArenaLimit
    )]
    ArenaLimit {
        /// The size of the arena.
        needed: usize,
        /// The limit.
        limit: usize,
    },
    /// A sequence would be longer than the model's context.
    #[error(
        "{positions} positions are more than the {limit} of this model's context; give fewer, or start a new sequence"
    )]
    Context {
        /// Those so far, and the new ones.
        positions: usize,
        /// The most that the model takes.
        limit: usize,
    },
    /// A state was given to a session that did not make it.
    #[error("this state belongs to another session; make one with this session's `new_state`")]
    ForeignState,
    /// The caller asked for the run to stop.
    #[error("cancelled")]
    Cancelled,
    /// The system refused an allocation.
    #[error("the system cannot supply {bytes} bytes of memory; use smaller inputs")]
    OutOfMemory {
        /// The size that was asked for.
        bytes: usize,
    },
}

/// The result of anything in this crate that can be refused.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn layer(layer: &str, reason: impl ToString) -> Self {
        Self::Layer {
            layer: layer.into(),
            reason: reason.to_string(),
        }
    }
}
