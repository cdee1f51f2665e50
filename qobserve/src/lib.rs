//! Streaming, mergeable statistics and the choice of quantization parameters.
