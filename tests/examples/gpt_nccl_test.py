"""Tests gpt's choice of GPUs and its use of NCCL, with the module of tests/support/nvidia/mock.cpp.

Usage: gpt_nccl_test.py GPT MPIRUN MODULE_FOLDER
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import ClassVar

from cli import Words
from gpt_cli import GptCase, evaluate, generate, main, train
from gpt_cuda_test import CUDA, with_module_from

TWO, FOUR = "a0 b1", "a0 b1 c2 d3"
GRID = ("--mesh", "dp=2,tp=2")


class Nccl(GptCase):
    module: ClassVar[Path]

    def machine(self, gpus: str, fault: str = "") -> Words:
        launch = [*self.processes(len(gpus.split())), *with_module_from(self.module)]
        return [*launch, f"MOCK_GPUS={gpus}", f"MOCK_FAULT={fault}"]

    def failure(self, *flags: object, gpus: str = TWO, fault: str) -> str:
        """All that a job prints, which has to fail by itself."""
        done = self.attempt(*train(*CUDA, *flags), launch=self.machine(gpus, fault))
        self.assertEqual(done.returncode, 1, done.stderr)
        return done.stdout + done.stderr

    def test_it_is_used_unless_two_ranks_share_a_card(self) -> None:
        for gpus, opened, is_used in (
            ("a0 b1", "ab", True),  # each sees only its own, as under Slurm
            ("a0b1 a0b1", "ab", True),
            ("a0 a0", "aa", False),
            ("a0b1 b1a0", "aa", False),
            ("a0b1 a0b1 a0b1", "aba", False),
            ("a0 b0", "ab", False),  # two MIG instances of one card
        ):
            with self.subTest(gpus):
                output = self.output(*evaluate(*CUDA, "--steps", 1), launch=self.machine(gpus))
                self.assertEqual("with NCCL" in output, is_used)
                for rank, gpu in enumerate(opened):
                    self.assertIn(f"rank {rank} opens {gpu}", output)

    def test_a_rank_with_no_gpu_says_so(self) -> None:
        self.refusal("there is no GPU", *train(*CUDA), launch=self.machine("a0 -"))

    def test_training_gives_the_results_of_the_cpu(self) -> None:
        words = train("--batch", 3, "--clip", 0.5, steps=4)
        expected = self.log(*words)
        for gpus, flags in ((TWO, ()), (FOUR, (*GRID, "--zero", 3))):
            with self.subTest(gpus):
                self.assert_same_run(self.log(*words, *CUDA, *flags, launch=self.machine(gpus)), expected)

    def test_generation_gives_the_tokens_of_the_cpu(self) -> None:
        words = generate("--tokens", 4)
        found = self.log(*words, *CUDA, "--mesh", "tp=2", launch=self.machine(TWO))
        self.assertEqual([line["token"] for line in found], [line["token"] for line in self.log(*words)])

    def test_generation_meets_a_network_failure_while_it_waits_within_a_run(self) -> None:
        done = self.attempt(*generate(*CUDA, "--mesh", "tp=2"), launch=self.machine(TWO, "early network"))
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertRegex(done.stderr, "gpt: .*the cable is cut")

    def test_every_communicator_is_freed(self) -> None:
        output = self.output(*train(*CUDA, *GRID, steps=1), launch=self.machine(FOUR))
        self.assertEqual(output.count("ncclCommAbort"), 4 * 3)

    def test_an_old_library_is_refused(self) -> None:
        self.refusal(r"needs NCCL 2\.18.* 2\.17\.1", *train(*CUDA), launch=self.machine(TWO, "old"))

    def test_a_network_failure_is_an_error_with_its_cause(self) -> None:
        output = self.failure(*GRID, "--save", "saved", gpus=FOUR, fault="network")
        self.assertRegex(output, "gpt: .*rank 1.*unhandled system error.*the cable is cut")
        self.assertFalse((self.folder / "saved/model.safetensors").exists())

    def test_so_is_a_call_that_fails(self) -> None:
        self.assertRegex(self.failure(fault="refusal"), "gpt: .*ncclAllReduce.*the cable is cut")

    def test_the_job_ends_even_if_the_kernels_do_not(self) -> None:
        self.assertRegex(self.failure(fault="deaf"), "the cable is cut\n.*did not stop")

    def test_a_failure_that_nccl_does_not_notice_runs_into_the_timeout(self) -> None:
        for fault in ("silence", "unreachable"):
            with self.subTest(fault):
                self.assertIn("longer than its timeout of 2 s", self.failure("--timeout", 2, fault=fault))

    def test_a_rank_that_fails_alone_ends_the_job_without_waiting_for_nccl(self) -> None:
        output = self.failure("--log", "/dev/full", fault="slow abort")
        self.assertIn("gpt: cannot write /dev/full", output)
        self.assertNotIn("ncclCommAbort", output)

    def test_a_job_that_is_done_ends_even_if_nccl_does_not(self) -> None:
        self.assertIn("ncclCommAbort", self.output(*train(*CUDA), launch=self.machine(TWO, "slow abort")))


if __name__ == "__main__":
    Nccl.module = Path(sys.argv.pop()).resolve()
    main(__doc__)
