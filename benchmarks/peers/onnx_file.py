"""ONNX Runtime on a file, with its default settings. Usage: onnx_file.py MODEL INPUTS REPEAT"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import onnxruntime
from safetensors.numpy import load_file


def resident(key: str) -> int:
    return 1024 * int(Path("/proc/self/status").read_text().split(f"{key}:")[1].split()[0])


def main(model: str, inputs: str, repeat: int) -> None:
    given, times = load_file(inputs), []
    start = time.monotonic()
    session = onnxruntime.InferenceSession(model)
    loading, before = time.monotonic() - start, resident("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak of loading
    for _ in range(repeat):
        start = time.monotonic()
        session.run(None, given)
        times.append(1000 * (time.monotonic() - start))
    print(
        json.dumps(
            {
                "ms": times,
                "first_seconds": loading + times[0] / 1000,
                "activation_bytes": resident("VmHWM") - before,
            }
        )
    )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
