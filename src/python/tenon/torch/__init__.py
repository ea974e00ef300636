"""Tenon's ops inside PyTorch, and PyTorch's models on Tenon's ops."""

from tenon.torch._dispatch import MissingOpError, dispatch
from tenon.torch._registering import register

__all__ = ["MissingOpError", "dispatch", "register"]
