"""Greedy generation in transformers, with its cache, as a contender in decode.py.

Usage: peer_decode.py MODEL PROMPT_TOKENS NEW_TOKENS. Prints the milliseconds of each new token as JSON.
"""

from __future__ import annotations

import json
import sys
import time

import torch
import transformers


class Clock:
    """A streamer: `generate` hands it the prompt, and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def main() -> None:
    folder, prompt, count = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    transformers.logging.set_verbosity_error()
    config = transformers.GPT2Config.from_pretrained(folder, eos_token_id=None)
    model = transformers.GPT2LMHeadModel(config).eval()
    ids, clock = torch.ones((1, prompt), dtype=torch.int64), Clock()
    with torch.inference_mode():
        model.generate(ids, max_new_tokens=count, do_sample=False, use_cache=True, streamer=clock)
    print(json.dumps([1000 * (clock.times[i] - clock.times[i - 1]) for i in range(1, len(clock.times))]))


if __name__ == "__main__":
    main()
