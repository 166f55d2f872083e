"""Hugging Face's side of benchmarks/tokenize.cpp, and the training of the tokenizer that both read."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from job import Job, Report, samples_of, serve, time_steps
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers


def texts_of(job: Job) -> list[str]:
    return list(json.loads((Path(job["folder"]) / "texts.json").read_text()))


def train(job: Job) -> Report:
    tokenizer = Tokenizer(models.BPE(byte_fallback=job["falls_back"]))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace() if job["falls_back"] else pre_tokenizers.ByteLevel()
    tokenizer.train_from_iterator(texts_of(job), trainers.BpeTrainer(vocab_size=16000, show_progress=False))
    if job["falls_back"]:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
        tokenizer.decoder = decoders.Sequence(
            [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        )
    tokenizer.save(f"{job['folder']}/tokenizer.json")
    return {"ms": []}


def encode(job: Job) -> Report:
    tokenizer, texts = Tokenizer.from_file(f"{job['folder']}/tokenizer.json"), texts_of(job)
    last: dict[str, Any] = {}
    ms = time_steps(job, lambda: last.update(encoded=tokenizer.encode_batch_fast(texts)))
    return {"ms": ms, "values": {"output": samples_of([i for part in last["encoded"] for i in part.ids])}}


if __name__ == "__main__":
    serve({"train": train, "encode": encode})
