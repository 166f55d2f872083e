"""Installs and builds contenders, and runs them in processes of their own on the same cores."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from .measure import Contender, Failure, Job, Report

T = TypeVar("T")
Command = Sequence[object]

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / "benchmarks/peers"
CXX = os.environ.get("CXX", "g++")
ENVIRONMENTS = {"peers": "peers.yml", "jax": "peers-jax.yml", "onnx": "peers-onnx.yml", "llama": "llama.yml"}
VERSIONED = (
    "pytorch",
    "mkl",
    "transformers",
    "tokenizers",
    "jaxlib",
    "libopenblas",
    "onnxruntime",
    "peft",
    "llama_cpp_python",
)
# The wheel's CPU library links to these two of its CUDA libraries, and to no others.
TORCH_WHEEL, CUDA_WHEELS = "torch==2.13.0", "cuda-toolkit[cudart,cupti]==13.0.3"
# Otherwise glibc returns large blocks to the system, and a peer faults their pages in again at every step.
KEEP_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    "MALLOC_ARENA_MAX": "1",  # the others map large blocks regardless
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


def available_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else list(range(os.cpu_count() or 1))


def shell(script: str, *arguments: object) -> None:
    """With the functions of scripts/common.sh."""
    words = ["bash", "-ec", f'source "$0"; {script}', ROOT / "scripts/common.sh", *arguments]
    if (
        subprocess.run([str(word) for word in words], stdout=sys.stderr, cwd=ROOT, check=False).returncode
        != 0
    ):
        raise Failure(f"could not run: {script} {' '.join(map(str, arguments))}")


def configure(folder: Path) -> None:
    shell('use_dependencies; cmake --preset release --log-level=WARNING -B "$1"', folder)


@dataclass(frozen=True)
class Finished:
    output: str
    ms: float
    peak_bytes: int  # resident, of the largest process; never below this one's own size


@dataclass
class Bench:
    build: Path
    threads: int
    quick: bool
    builds: bool
    scratch: Path = Path()  # empty when a benchmark starts
    versions: dict[str, str] = field(default_factory=dict)
    built: set[str] = field(default_factory=set)
    workers: dict[str, subprocess.Popen[str]] = field(default_factory=dict)

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    def program(self, path: str) -> Path:
        """As `examples/gpt`."""
        program = self.build / path
        if self.builds and path not in self.built:
            if not (self.build / "CMakeCache.txt").is_file():
                configure(self.build)
            shell('use_dependencies; cmake --build "$1" --target "$2"', self.build, program.name)
            self.built.add(path)
        if not program.is_file():
            raise Failure(f"{program} is missing: leave out --no-build")
        return program

    def environment(self, name: str) -> Path:
        """The folder of its programs."""
        if not any(map(shutil.which, ("micromamba", "mamba", "conda"))):
            raise Failure("installing the peers needs micromamba, mamba or conda on PATH")
        folder = ROOT / f".deps-{name}"
        shell('fill_environment "$1" "$2"', folder, ROOT / "scripts" / ENVIRONMENTS[name])
        packages = (record.stem.rsplit("-", 2) for record in folder.glob("conda-meta/*.json"))
        self.versions |= {package: version for package, version, _ in packages if package in VERSIONED}
        wheels = (info.stem.rsplit("-", 1) for info in folder.glob("lib/python*/site-packages/*.dist-info"))
        self.versions |= {package: version for package, version in wheels if package in VERSIONED}
        return folder / "bin"

    def peer(self, script: str) -> Command:
        name = {"torch": "peers", "hf": "peers", "onnx": "onnx", "llama": "llama"}.get(
            script.partition("_")[0], "jax"
        )
        return [self.environment(name) / "python", PEERS / script]

    def libtorch_program(self) -> Path:
        """Built against PyTorch's Linux wheel from PyPI, which takes about 1 GiB."""
        wheel, wanted = ROOT / ".deps-libtorch", f"{TORCH_WHEEL}\n{CUDA_WHEELS}\n"
        marker = wheel / "made-from.txt"
        if not marker.is_file() or marker.read_text() != wanted:
            print(f"Installing {TORCH_WHEEL} into {wheel.name}/", file=sys.stderr)
            shutil.rmtree(wheel, ignore_errors=True)
            install = (
                self.environment("peers") / "python",
                "-m",
                "pip",
                "install",
                "--quiet",
                "--no-compile",
            )
            self.run([*install, "--target", wheel, "--no-deps", TORCH_WHEEL])
            self.run([*install, "--target", wheel, CUDA_WHEELS])
            marker.write_text(wanted)
        program, source = self.build / "benchmarks/libtorch_add", PEERS / "libtorch_add.cpp"
        changed = max(path.stat().st_mtime for path in (source, PEERS.parent / "job.hpp", marker))
        if not program.is_file() or program.stat().st_mtime < changed:
            folders = [
                flag
                for prefix in (wheel / "torch", ROOT / ".deps")
                for flag in (f"-isystem{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib")
            ]
            compiler = (CXX, "-std=c++20", "-O3", "-DNDEBUG", "-march=native")
            self.run([*compiler, *folders, source, "-o", program, "-ltorch_cpu", "-lc10", "-lbenchmark"])
        return program

    def start(
        self, command: Command, threads: int | None, settings: Mapping[str, str], **streams: Any
    ) -> subprocess.Popen[str]:
        """JAX has no setting for its threads, so every process is also held to as many cores."""
        threads = threads or self.threads
        cache = self.build / "compare-cache"
        environment = {
            **os.environ,
            **{f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")},
            "TORCHINDUCTOR_CACHE_DIR": str(cache / "torch"),
            "JAX_COMPILATION_CACHE_DIR": str(cache / "jax"),
            "JAX_PLATFORMS": "cpu",
            **settings,
        }
        pin = (
            partial(os.sched_setaffinity, 0, available_cores()[:threads]) if sys.platform == "linux" else None
        )
        return subprocess.Popen(
            list(map(str, command)), env=environment, preexec_fn=pin, text=True, **streams
        )

    def run(
        self, command: Command, threads: int | None = None, settings: Mapping[str, str] = {}, text: str = ""
    ) -> Finished:
        """`text` is its standard input."""
        with tempfile.TemporaryFile("w+") as given, tempfile.TemporaryFile("w+", errors="replace") as output:
            given.write(text)
            given.seek(0)
            start = time.perf_counter()
            process = self.start(command, threads, settings, stdin=given, stdout=output)
            _, status, usage = os.wait4(process.pid, 0)
            ms = 1000 * (time.perf_counter() - start)
            process.returncode = os.waitstatus_to_exitcode(status)
            if process.returncode != 0:
                raise Failure(f"{' '.join(map(str, command))} exited with {process.returncode}")
            output.seek(0)
            return Finished(output.read(), ms, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))

    def fresh(
        self, command: Command, job: Job, threads: int | None = None, settings: Mapping[str, str] = {}
    ) -> Contender:
        """Starts a new process for each round."""

        def contend() -> Report:
            done = self.run(command, threads, settings, json.dumps(job, default=str) + "\n")
            report = Report(**json.loads(done.output.splitlines()[-1]))
            report.facts |= {"peak_bytes": done.peak_bytes, "process_ms": done.ms}
            return report

        return contend

    def kept(self, command: Command, job: Job, settings: Mapping[str, str] = {}) -> Contender:
        """For jobs that are shorter than a start. Between them the process is stopped, so it cannot spin."""
        name = " ".join(map(str, command))

        def contend() -> Report:
            if name not in self.workers or self.workers[name].poll() is not None:
                self.workers[name] = self.start(
                    command, None, settings, stdin=subprocess.PIPE, stdout=subprocess.PIPE
                )
            worker = self.workers[name]
            assert worker.stdin and worker.stdout
            worker.send_signal(signal.SIGCONT)
            print(json.dumps(job), file=worker.stdin, flush=True)
            line = worker.stdout.readline()
            if not line:
                raise Failure(f"{name} exited with {worker.wait()}")
            worker.send_signal(signal.SIGSTOP)
            return Report(**json.loads(line))

        return contend

    def example(self, command: Command, threads: int | None = None) -> Contender:
        """Reads its report from the example's --log and --plan."""
        log, plan = self.scratch / "log.jsonl", self.scratch / "plan.json"

        def contend() -> Report:
            done = self.run([*command, "--log", log, "--plan", plan], threads)
            lines = [json.loads(line) for line in log.read_text().splitlines()]
            values = {
                key: [x[key] for x in lines] for key in ("loss", "grad_norm", "token") if key in lines[0]
            }
            facts = {
                key: size for key, size in json.loads(plan.read_text()).items() if key.endswith("_bytes")
            }
            facts |= {"peak_bytes": done.peak_bytes, "process_ms": done.ms}
            return Report([line["ms"] for line in lines], values, facts)

        return contend

    def peers(self, job: Job) -> dict[str, Contender]:
        """The three that run whole models, at their fastest."""
        torch = self.peer("torch_jobs.py")
        return {
            "PyTorch": self.fresh(torch, job, settings=KEEP_MEMORY),
            "torch.compile": self.fresh(torch, {**job, "compiled": True}, settings=KEEP_MEMORY),
            "JAX": self.fresh(self.peer("jax_jobs.py"), job, settings=KEEP_MEMORY),
        }

    @contextlib.contextmanager
    def new_scratch(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory() as folder:
            self.scratch = Path(folder)
            yield

    def end_workers(self) -> None:
        while self.workers:
            _, worker = self.workers.popitem()
            worker.kill()
            worker.communicate()
