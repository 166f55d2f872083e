"""Reads and writes safetensors files of f32."""

from __future__ import annotations

import array
import json
import struct
from pathlib import Path

Tensors = dict[str, tuple[list[int], "array.array[float]"]]


def read_tensors(path: Path) -> Tensors:
    content = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    return {
        name: (
            entry["shape"],
            array.array("f", content[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]),
        )
        for name, entry in json.loads(content[8:start]).items()
        if name != "__metadata__"
    }


def write_tensors(path: Path, tensors: Tensors) -> None:
    header, end = {}, 0
    for name, (shape, values) in tensors.items():
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [end, end + 4 * len(values)]}
        end += 4 * len(values)
    encoded = json.dumps(header).encode()
    path.write_bytes(
        b"".join([struct.pack("<Q", len(encoded)), encoded, *(x.tobytes() for _, x in tensors.values())])
    )
