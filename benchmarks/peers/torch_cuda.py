"""Times PyTorch's bf16 training step for gpu.py: a line of JSON a step, from random weights and tokens.

Usage: torch_cuda.py FOLDER BATCH SEQ STEPS DEVICE
"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import torch
from torch_gpt import Gpt, training_step


def main() -> None:
    folder, batch, seq, steps, device = sys.argv[1:]
    model = Gpt(Path(folder), random=True).to(device)
    model.forward = torch.autocast(device, torch.bfloat16)(model.forward)
    step = training_step(model, json.loads((Path(folder) / "optimizer.json").read_text()))
    for tokens, labels in torch.randint(128, (int(steps), 2, int(batch), int(seq)), device=device):
        start = time.perf_counter()
        loss = float(step(tokens, labels)[0])
        print(json.dumps({"loss": loss, "ms": 1000 * (time.perf_counter() - start)}))


if __name__ == "__main__":
    main()
