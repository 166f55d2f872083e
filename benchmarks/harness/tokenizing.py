"""Contests of the tokenizer against Hugging Face's, on one thread."""

from __future__ import annotations

import json

from .bench import KEEP_MEMORY, ROOT, Bench
from .measure import Contest, Row

KINDS = {"byte-level": False, "byte-fallback": True}
CUTS = {"whole": 10**7, "pieces": 10**3}


def against_tokenizers(bench: Bench, kind: str, cut: str) -> Contest:
    """The text is the manual and the library's source, repeated."""
    paths = [*sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("include/**/*.hpp"))]
    once, length = "".join(path.read_text(encoding="utf-8") for path in paths), bench.size(10**7, 10**5)
    text = (once * (length // len(once) + 1))[:length]
    texts = [text[start : start + CUTS[cut]] for start in range(0, length, CUTS[cut])]
    (bench.scratch / "texts.json").write_text(json.dumps(texts))
    peer, job = bench.peer("hf_tokenize.py"), {"kind": "encode", "folder": bench.scratch, "steps": 1}
    bench.fresh(peer, {**job, "kind": "train", "falls_back": KINDS[kind]})()
    return Contest(
        {
            "tgraph": bench.fresh([bench.program("benchmarks/tokenize")], job, 1),
            "tokenizers": bench.fresh(peer, job, 1, {**KEEP_MEMORY, "TOKENIZERS_PARALLELISM": "false"}),
        },
        [Row(f"{kind} BPE, {length:,} characters, {cut}", ["tokenizers"], 1)],
    )
