"""What the checks against PyTorch share."""

import subprocess
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

ROOT = Path(__file__).resolve().parent.parent


def report(passed: bool, claim: str) -> None:
    if not passed:
        sys.exit(f"FAILED: {claim}")
    print(f"ok: {claim}", flush=True)


def download(model: str, *files: str) -> Path:
    return Path(snapshot_download(model, allow_patterns=["config.json", "model.safetensors", *files]))


def run_example(name: str, folder: Path, *words: object) -> None:
    command = [str(word) for word in (ROOT / "build/examples" / name, *words)]
    subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
