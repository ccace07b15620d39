"""Tensors from safetensors files. The format's own numpy reader has no bfloat16, which most models use."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from longtalk.util.errors import FormatError

_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


@dataclass(frozen=True)
class Tensor:
    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def read(self) -> NDArray[np.float32]:
        values = np.fromfile(self.file, _STORED_AS[self.dtype], math.prod(self.shape), offset=self.offset)
        if self.dtype == "BF16":  # It is the upper half of a float32.
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(self.shape)


def list_tensors(path: Path) -> dict[str, Tensor]:
    """The tensors in one file by name, unread."""
    damaged = FormatError(f"{path} is cut short or damaged. Delete it and download it again.")
    size = path.stat().st_size
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
        if start > size:
            raise damaged
        header = file.read(start - 8)
    try:
        tensors = {
            name: Tensor(path, start + entry["data_offsets"][0], entry["dtype"], tuple(entry["shape"]))
            for name, entry in json.loads(header).items()
            if name != "__metadata__"
        }
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged from error
    for tensor in tensors.values():
        if tensor.dtype not in _STORED_AS:
            raise FormatError(f"{path} holds {tensor.dtype} weights. Use the unquantised model, or a GGUF.")
        if tensor.offset + math.prod(tensor.shape) * np.dtype(_STORED_AS[tensor.dtype]).itemsize > size:
            raise damaged
    return tensors
