//! What `torch.save` writes: pickles, and the tensors that they describe.

pub(crate) mod advice;
pub(crate) mod pickle;
pub(crate) mod saved;
pub(crate) mod stored;
