"""Everyday jobs through `qlower.hf`, on published models."""
