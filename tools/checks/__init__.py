"""Checks of a built qlower against other software."""
