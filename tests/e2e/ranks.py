"""Runs a function on several Gloo ranks."""

from trials.ranks import on_ranks

__all__ = ["on_ranks"]
