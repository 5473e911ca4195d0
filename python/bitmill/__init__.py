"""Quantizes language models, measures what they lost, and runs them."""

from bitmill import _core, blocks
from bitmill._core import Error, Setback, UsageError
from bitmill._jobs import bench, convert, evaluate, imatrix, inspect, quantize, tokenize
from bitmill._model import Model, Reply, load

__all__ = [
    "Error",
    "Model",
    "Reply",
    "Setback",
    "UsageError",
    "bench",
    "blocks",
    "convert",
    "evaluate",
    "imatrix",
    "inspect",
    "load",
    "quantize",
    "tokenize",
]
__version__ = _core.version()
