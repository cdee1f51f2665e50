//! Plans and runs qlower graphs.
