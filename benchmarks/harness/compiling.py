"""Contests of the compiler's time and memory."""

from __future__ import annotations

import os
import shlex
import tempfile
from pathlib import Path

from .bench import CXX, ROOT, Bench, configure, shell
from .measure import Contender, Contest, Failure, Report, Row

FIRST_RELEASE = "737a3a0"
NODES_A_LAYER, OTHER_NODES = 14, 21  # of CHAIN's training graph
# Its layers are written out, where `repeat` would hold one.
CHAIN = """
#include <cstdio>
#include <tgraph/tgraph.hpp>
namespace tg = tgraph;
using tg::f32, tg::Value;

struct Batch : tg::Dim<"batch", 4> {};
struct In : tg::Dim<"in", 8> {};
struct Out : tg::Alias<In, "out"> {};
struct Layer {
  BOOST_HANA_DEFINE_STRUCT(Layer, (Value<f32, In, Out>, weight), (Value<f32, Out>, bias));
};

constexpr Value<f32> loss(Layer w, Value<f32, Batch, In> x) {
  for (int i = 0; i < LAYERS; ++i) x = tg::rename<Out, In>(tg::tanh(tg::contract<In>(x, w.weight) + w.bias));
  return tg::mean(x * x);
}

int main() {
  tg::Weights<Layer> weights;
  tg::bind<loss>(weights, tg::AdamW{}, {}).step(tg::Tensor<f32, Batch, In>({4, 8}));
  std::printf("%d\\n", tg::Training<loss>::size);
}
"""


def compiler(bench: Bench) -> list[object]:
    """The README's command for the compiler in CXX."""
    family = "clang++" if "clang" in bench.run([CXX, "--version"]).output else "g++"
    lines = [line for line in (ROOT / "README.md").read_text().splitlines() if line.startswith(f"{family} ")]
    if not lines:
        raise Failure(f"README.md has no command for {family}")
    shell("use_dependencies")
    flags = [*shlex.split(lines[0])[1:], *bench.size([], ["-O0"])]
    return [CXX, *flags, f"-I{ROOT}/include", f"-isystem{ROOT}/.deps/include"]


def readme(bench: Bench) -> Contest:
    """Header-only and with tgraph::runtime, beside release 0.1.0. The mistake is a forgotten dimension."""
    folder, command = bench.scratch, compiler(bench)
    text = (ROOT / "README.md").read_text().split("```cpp\n")[1].split("```")[0]
    source, mistaken = folder / "readme.cpp", folder / "mistaken.cpp"
    source.write_text(text)
    mistaken.write_text(text.replace("tg::mean(error * error)", "error * error"))
    bench.run(["git", "-C", ROOT, "archive", "-o", folder / "release.tar", FIRST_RELEASE, "include"])
    bench.run(["tar", "-xf", folder / "release.tar", "-C", folder])
    released = [command[0], f"-I{folder}/include", "-fopenmp", *command[1:]]

    separate, header = [*command, "-DTGRAPH_RUNTIME"], folder / "front.hpp"
    header.write_text("#include <tgraph/tgraph.hpp>\n")
    bench.run([*separate, header, "-o", f"{header}.gch"])
    objects = [folder / f"{name}.o" for name in ("engine", "kernels")]
    for made in objects:
        bench.run([*separate, "-c", ROOT / f"include/tgraph/source/{made.stem}.cpp", "-o", made])
    quick = [*separate, "-include", header]

    def contender(*words: object) -> Contender:
        def contend() -> Report:
            done = bench.run(words)
            return Report([done.ms], facts={"peak_bytes": done.peak_bytes})

        return contend

    refusal = ["sh", "-c", '"$@" 2>&1 | grep -q error:', "sh"]
    output = ["-o", folder / "readme"]
    contenders = {
        "runtime": contender(*quick, source, *objects, *output),
        "header-only": contender(*command, source, *output),
        "0.1.0": contender(*released, source, *output),
        "runtime, mistake": contender(*refusal, *quick, mistaken, *output),
        "0.1.0, mistake": contender(*refusal, *released, mistaken, *output),
    }
    title = "the README's example"
    rows = [
        Row(f"{title}, an edit with tgraph::runtime", ["0.1.0"], 10, "runtime"),
        Row(f"{title}, an edit's peak memory", target=600e6, subject="runtime", figure="peak"),
        Row(f"{title}, header-only", ["0.1.0"], 2, "header-only"),
        Row(f"{title}, the error for a mistake", ["0.1.0, mistake"], 4, "runtime, mistake"),
    ]
    return Contest(contenders, rows)


def gpt(bench: Bench) -> Contest:
    """From a newly configured folder, with a job for each thread. The peak is the largest job's."""
    target = bench.size("gpt", "examples_common")

    def contend() -> Report:
        folder = Path(tempfile.mkdtemp(dir=bench.scratch))
        configure(folder)
        settings = {"PATH": f"{ROOT}/.deps/bin{os.pathsep}{os.environ['PATH']}", "CCACHE_DISABLE": "1"}
        command = ["cmake", "--build", folder, "--target", target, "--parallel", bench.threads]
        done = bench.run(command, settings=settings)
        return Report([done.ms], facts={"peak_bytes": done.peak_bytes})

    rows = [
        Row(f"building {target}", target=60_000, figure="ms"),
        Row(f"building {target}, peak memory", target=2e9, figure="peak"),
    ]
    return Contest({"tgraph": contend}, rows)


def growth(bench: Bench) -> Contest:
    """The headers' fixed cost flatters the tenfold ratio, so the last doubling is judged too."""
    source, program, command = bench.scratch / "chain.cpp", bench.scratch / "chain", compiler(bench)
    source.write_text(CHAIN)

    def contender(nodes: int) -> Contender:
        def contend() -> Report:
            layers = round((nodes - OTHER_NODES) / NODES_A_LAYER)
            done = bench.run([*command, f"-DLAYERS={layers}", source, "-o", program])
            found = int(bench.run([program]).output)
            if abs(found - nodes) > nodes / 10:
                raise Failure(f"the chain has {found} nodes, not about {nodes}: correct NODES_A_LAYER")
            return Report([done.ms], facts={"peak_bytes": done.peak_bytes, "nodes": found})

        return contend

    most, *fewer = bench.size([2000, 1000, 200], [100, 50])
    contenders = {f"{nodes:,} nodes": contender(nodes) for nodes in (most, *fewer)}
    subject, *others = contenders
    rows = [
        Row(f"compiling {subject} over {other}", [other], 1.1 * most / nodes, subject, "cost")
        for nodes, other in zip(fewer, others)
    ]
    return Contest(contenders, rows)
