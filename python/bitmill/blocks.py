"""GGUF's block formats on NumPy arrays, in the shapes that the gguf package uses."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bitmill import _core

# Each function imports NumPy for itself, which spares the command a tenth of a second.
if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray


def types() -> dict[str, tuple[int, int]]:
    """The values and the bytes in one block of each type."""
    return {name: _core.block_size(name) for name in _core.block_types()}


def _recount(shape: tuple[int, ...], old: int, new: int, name: str) -> tuple[int, ...]:
    if not shape or shape[-1] % old != 0:
        raise _core.UsageError(f"{name} needs a last axis that {old} divides; the shape is {shape}")
    return (*shape[:-1], shape[-1] // old * new)


def quantize(values: ArrayLike, to: str, importance: ArrayLike | None = None) -> NDArray[np.uint8]:
    """Rounds along the last axis.

    `importance` has, for each column, the mean square of the input that it multiplies.
    """
    import numpy as np

    floats = np.asarray(values).astype(np.float32, order="C", casting="same_kind", copy=False)
    length, size = _core.block_size(to)
    blocks = np.empty(_recount(floats.shape, length, size, to), np.uint8)
    weights = np.ascontiguousarray([] if importance is None else importance, np.float32).ravel()
    if blocks.size:
        _core.quantize_rows(to, floats.ravel(), floats.shape[-1], blocks.ravel(), weights)
    return blocks


def dequantize(blocks: NDArray[np.uint8], kind: str) -> NDArray[np.float32]:
    import numpy as np

    stored = np.ascontiguousarray(blocks).view(np.uint8)
    length, size = _core.block_size(kind)
    values = np.empty(_recount(stored.shape, size, length, kind), np.float32)
    _core.dequantize_rows(kind, stored.ravel(), values.ravel())
    return values
