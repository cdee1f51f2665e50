//! Turns a PyTorch model into a small, fast int8 model.
