#!/usr/bin/env python3
"""Times greedy decoding of GPT-2 124M in f32, beside transformers, llama.cpp and the memory's limit.

    scripts/build gpt read_bandwidth && scripts/peers benchmarks/decode.py

All have random weights and one sequence. Each round starts a new process for each. The prompt and the first
few tokens are not timed. A rate is of the mean time a token within a round, which is all that llama-bench
tells, and the median round counts. The limit is the time to read as many bytes as a token needs of weights.

All compute every logit. transformers then picks among them all, the example among the first 256 (it has no
tokenizer files here), and llama-bench not at all. llama-bench keeps its cache in f16, since it offers no f32.

The first run puts llama.cpp in .deps-llama/.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import json
import statistics
import sys
import tempfile
from pathlib import Path

from gpt_step import GPT2, positive
from measure import Measurement, alternate, available_cores, run, table, time_text

HERE = Path(__file__).resolve().parent
LLAMA = HERE.parent / ".deps-llama"
WARM_UP = 4  # tokens, the first of which also reads the prompt


def weight_bytes(config: dict[str, int]) -> int:
    """All the weights but the table of positions, of which a token reads one row."""
    width = config["n_embd"]
    return 4 * (config["n_layer"] * (12 * width + 13) + config["vocab_size"] + 3) * width


def install_llama() -> None:
    scripts = HERE.parent / "scripts"
    fill = 'source "$1" && fill_environment "$2" "$3"'
    run(["bash", "-ec", fill, "bash", scripts / "common.sh", LLAMA, scripts / "llama.yml"], threads=1)


def compare(args: argparse.Namespace, folder: Path) -> dict[str, Measurement]:
    """Each measurement has one time for each round."""
    config, weights, log = folder / "config.json", folder / "model.gguf", folder / "log.jsonl"
    config.write_text(json.dumps(GPT2))
    run([LLAMA / "bin/python", HERE / "write_gguf.py", config, weights], threads=1)
    count = WARM_UP + args.tokens

    def of_tokens(name: str, times: list[float], peak_bytes: int) -> Measurement:
        if len(times) != count:
            sys.exit(f"{name} made {len(times)} tokens, not {count}")
        return Measurement([statistics.mean(times[WARM_UP:])], peak_bytes)

    def tgraph() -> Measurement:
        flags = ("--prompt", "x" * args.prompt, "--tokens", count, "--temperature", 0, "--log", log)
        done = run([args.build / "examples/gpt", "generate", "--model", folder, *flags], args.threads)
        times = [json.loads(line)["ms"] for line in log.read_text().splitlines()]
        return of_tokens("tgraph", times, done.peak_bytes)

    def transformers() -> Measurement:
        done = run([sys.executable, HERE / "peer_decode.py", folder, args.prompt, count], args.threads)
        return of_tokens("transformers", json.loads(done.output), done.peak_bytes)

    def llama() -> Measurement:
        sizes = ("-p", 0, "-d", args.prompt + WARM_UP - 1, "-n", args.tokens, "-r", 1)
        flags = ("-t", args.threads, "-ngl", 0, "-o", "json")
        done = run([LLAMA / "bin/llama-bench", "-m", weights, *sizes, *flags], args.threads)
        (result,) = json.loads(done.output)
        return Measurement([result["avg_ns"] / 1e6 / args.tokens], done.peak_bytes)

    def limit() -> Measurement:
        done = run([args.build / "benchmarks/read_bandwidth", weight_bytes(GPT2), 15], args.threads)
        return Measurement([statistics.median(json.loads(done.output))], done.peak_bytes)

    contenders = {"tgraph": tgraph, "transformers": transformers, "llama.cpp": llama, "the limit": limit}
    return alternate(contenders, args.rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--prompt", type=positive, default=16, help="its tokens; by default, 16")
    parser.add_argument("--tokens", type=positive, default=128, help="timed in a round; by default, 128")
    parser.add_argument("--rounds", type=positive, default=3, help="by default, 3")
    parser.add_argument("--threads", type=positive, default=available_cores(), help="by default, one a core")
    parser.add_argument("--build", type=Path, default=HERE.parent / "build", help="the build folder")
    args = parser.parse_args()
    if args.prompt + WARM_UP + args.tokens > GPT2["n_positions"]:
        parser.error(f"--prompt and --tokens may add up to {GPT2['n_positions'] - WARM_UP}")
    for program in ("examples/gpt", "benchmarks/read_bandwidth"):
        if not (args.build / program).is_file():
            sys.exit(f"{args.build / program} is missing: run scripts/build gpt read_bandwidth")
    try:
        version = importlib.metadata.version("transformers")
    except importlib.metadata.PackageNotFoundError:
        sys.exit("transformers is missing: run scripts/peers benchmarks/decode.py")

    install_llama()
    with tempfile.TemporaryDirectory() as folder:
        times = {name: found.median_ms for name, found in compare(args, Path(folder)).items()}
    rows = [
        [name, f"{1000 / ms:.1f}", time_text(ms), f"{ms / times['tgraph']:.2f}"] for name, ms in times.items()
    ]
    size = weight_bytes(GPT2)
    print(f"{args.tokens} tokens after {args.prompt}; transformers {version}; threads: {args.threads}")
    print(f"The limit reads {size / 1e6:.0f} MB at {size / 1e6 / times['the limit']:.1f} GB/s\n")
    print(table(["", "tokens a second", "a token", "tgraph's rate / this"], rows))


if __name__ == "__main__":
    main()
