"""Tests that the gpt example's saves lose nothing. Usage: gpt_saving_test.py GPT [MPIRUN]"""

from __future__ import annotations

import json
import os
import random
import shutil
import signal
import stat
import time

from gpt_cli import CHECKPOINT, ENDLESS, STATEFUL, TrainingCase, evaluate, file_limit, main, resume, train
from tensor_files import read_tensors, write_tensors


class OthersFiles(TrainingCase):
    def test_a_save_refuses_a_folder_with_files_that_it_would_replace(self) -> None:
        for name in ("vocab.json", "merges.txt", "config.json", "tokenizer.model", "pytorch_model.bin"):
            with self.subTest(name):
                shutil.rmtree(self.folder / "mine", ignore_errors=True)
                (self.folder / "mine").mkdir()
                (self.folder / "mine" / name).write_text("mine")
                self.refusal(f"holds {name}.*--overwrite", *train("--save", "mine", "--log", "log"))
                self.assertEqual(self.contents("mine"), {name: b"mine"})
                self.assertFalse((self.folder / "log").exists())

    def test_other_files_stay_and_stale_ones_go_only_with_overwrite(self) -> None:
        (self.folder / "saved").mkdir()
        for name in ("notes.txt", "model-best.safetensors"):
            (self.folder / "saved" / name).write_text("mine")
        self.output(*train("--save", "saved"))
        kept = self.contents("saved").keys()
        self.assertEqual(
            kept, {"notes.txt", "model-best.safetensors", "config.json", "model.safetensors", CHECKPOINT}
        )
        (self.folder / "saved/vocab.json").write_text("stale")
        self.output(*train("--save", "saved", "--overwrite"))
        self.assertEqual(self.contents("saved").keys(), kept)

    def test_a_fresh_run_does_not_replace_a_trained_one(self) -> None:
        self.output(*train("--save", "saved", steps=5))
        self.output(*train("--save", "other"))
        before = self.contents("saved")
        for words in (train(steps=1), train(model="saved"), resume(folder="other")):
            self.refusal("--resume.*--overwrite", *words, "--save", "./saved/")
        self.refusal("--overwrite", *train("--save", "saved"), launch=self.processes(2))
        self.assertEqual(self.contents("saved"), before)
        self.output(*train("--save", "saved", "--overwrite", steps=1))
        self.assertEqual(self.saved_step(), 1)

    def test_a_merge_and_a_checkpoint_do_not_share_a_folder(self) -> None:
        self.output(*train("--save", "saved"))
        self.output(*train("--lora", 2, "--lr", 0.01, "--save", "adapter", model="saved"))
        merge = ("merge", "--model", "saved", "--adapter", "adapter", "--save", "saved")
        self.refusal("--overwrite", *merge)
        self.output(*merge, "--overwrite")
        self.refusal(f"{CHECKPOINT}: No such file", *resume("--save", "saved"))

    def test_weights_that_changed_since_the_checkpoint_are_not_lost(self) -> None:
        self.output(*train("--save", "saved"))
        path = self.folder / "saved/model.safetensors"
        tensors = read_tensors(path)
        tensors["transformer.h.1.mlp.c_fc.bias"][1][-1] += 1
        write_tensors(path, tensors)
        before = self.contents("saved")
        self.refusal("has changed since the checkpoint", *resume("--save", "saved"))
        self.assertEqual(self.contents("saved"), before)
        self.check_goes_on("--overwrite")

    def test_a_failed_run_leaves_no_new_folder(self) -> None:
        self.refusal("too small", *train("--save", "new/deeper", "--budget", 1))
        self.assertFalse((self.folder / "new").exists())

    def test_a_file_keeps_its_mode(self) -> None:
        self.output(*train("--save", "saved", "--plan", "saved/plan"))
        files = sorted((self.folder / "saved").iterdir())
        for path in files:
            path.chmod(0o600)
        self.output(*resume("--save", "saved", "--plan", "saved/plan"))
        self.assertEqual([stat.S_IMODE(path.lstat().st_mode) for path in files], [0o600] * 4)


class Divergence(TrainingCase):
    def test_the_last_good_save_stays(self) -> None:
        self.output(*train("--optimizer", "sgd", "--save", "saved"))
        before = self.contents("saved")
        for rate, steps, flags in (
            (1000, 30, ()),
            (1000, 30, ("--save-every", 1)),
            (1000, 30, ("--mesh", "dp=2,tp=2", "--zero", 3)),
            (1000, 4, ()),  # only the last update is bad, and every number is finite
            (1e20, 4, ()),
            (30, 9, ()),
        ):
            with self.subTest(rate=rate, steps=steps, flags=flags):
                self.refusal("diverged", *resume("--lr", rate, "--save", "saved", *flags, steps=steps))
                self.assertEqual(self.contents("saved"), before)

    def test_a_good_model_is_not_replaced_by_one_that_merely_guesses(self) -> None:
        self.output(*train("--lr", 0.01, "--save", "saved", steps=100))
        before = self.contents("saved")
        self.refusal("diverged.* in .*saved-diverged", *resume("--lr", 0.15, "--save", "saved", steps=110))
        self.assertEqual(self.contents("saved"), before)
        good, bad = (self.log(*evaluate(model=name))[0]["loss"] for name in ("saved", "saved-diverged"))
        self.assertGreater(bad, good + 1)
        self.assertIn("diverged", self.output(*resume("--lr", 0.15, "--save", "new", steps=110)))

    def test_one_hard_batch_is_no_divergence(self) -> None:
        rows = [[1, 2, 3, 4] * 4] * 60
        labels = [[2, 3, 4, 1] * 4] * 58
        rare = [-100] * 15 + [200]
        batches = self.make_batches("batches", rows, [rare, *labels, rare])
        words = ("train", "--model", "model", "--batches", batches, "--lr", 0.005, "--save-every", 7)
        self.assertNotIn("diverged", self.output(*words, "--save", "saved"))
        self.assertEqual(self.saved_step(), 60)

    def test_a_model_with_no_finite_loss_is_not_saved_at_all(self) -> None:
        self.refusal("diverged", *train("--optimizer", "sgd", "--lr", 1e30, "--save", "saved"))
        self.assertFalse((self.folder / "saved").exists())


class Accidents(TrainingCase):
    def test_a_signal_saves_and_stops(self) -> None:
        for number, mesh in (
            (signal.SIGINT, "dp=1"),
            (signal.SIGINT, "dp=3"),
            (signal.SIGTERM, "dp=2"),
            (signal.SIGHUP, "dp=1"),
            (signal.SIGUSR1, "dp=2"),
        ):
            with self.subTest(number.name, mesh=mesh):
                flags = (*STATEFUL, "--mesh", mesh, "--zero", 3, "--overwrite")
                launch = ("env", "--default-signal=HUP")  # in case the tests run under nohup
                with self.started(*train(*flags, "--save", "saved", steps=ENDLESS), launch=launch) as job:
                    self.wait_for("step ", job)
                    job.send_signal(number)
                    last = self.wait_for("saved to", job)
                    self.assertEqual(job.wait(), 128 + number)
                self.assertEqual(int(last.split()[-1]), self.saved_step())
                self.check_goes_on(*flags)

    def test_a_signal_to_one_process_saves_for_all(self) -> None:
        # Each process leaves its id in a file, and keeps that id as it becomes the program.
        launch = [*self.processes(2), "sh", "-c", 'echo $$ >>pids && exec "$@"', "sh"]
        flags = (*STATEFUL, "--zero", 2)
        with self.started(*train(*flags, "--save", "saved", steps=ENDLESS), launch=launch) as job:
            self.wait_for("step ", job)
            os.kill(int((self.folder / "pids").read_text().split()[-1]), signal.SIGINT)
            job.communicate()
        self.assertEqual(job.returncode, 130)
        self.check_goes_on(*flags, launch=self.processes(2))

    def test_a_reader_that_goes_away_saves_and_stops(self) -> None:
        with self.started(*train("--save", "saved", "--batch", 64, steps=ENDLESS)) as job:
            self.wait_for("step ", job)
            assert job.stdout
            job.stdout.close()
            self.assertEqual(job.wait(), 128 + signal.SIGPIPE)
        self.check_goes_on("--batch", 64)

    def test_an_output_that_cannot_be_written_saves_and_stops(self) -> None:
        for cause, flags, launch in (
            ("standard output", ("--log", "log"), ("sh", "-c", 'exec "$@" >&-', "sh")),
            ("cannot write /dev/full", ("--log", "/dev/full", "--mesh", "dp=2"), ()),
        ):
            with self.subTest(cause):
                words = train("--save", "saved", "--overwrite", *flags, steps=ENDLESS)
                self.refusal(cause, *words, launch=launch)
                self.assertEqual(self.saved_step(), 1)
        self.assertEqual(json.loads((self.folder / "log").read_text())["step"], 1)

    def test_the_user_may_move_or_edit_files_during_a_run(self) -> None:
        (self.folder / "model/generation_config.json").write_text("{}")
        self.output(*train("--save", "saved"))
        saved, edited = self.folder / "saved", '{"top_k": 3}'
        for meddle in (
            lambda: (saved / "generation_config.json").write_text(edited),
            lambda: (saved / "config.json").unlink(),
            lambda: saved.rename(self.folder / "snapshot"),
        ):
            with self.started(*resume("--save", "saved", steps=ENDLESS)) as job:
                self.wait_for("step ", job)
                meddle()
                job.terminate()
                job.terminate()  # as timeout does
                self.wait_for("saved to", job)
                job.wait()
            self.output(*evaluate(model="saved"))
            self.assertEqual((saved / "generation_config.json").read_text(), edited)

    def test_a_model_that_arrives_during_a_run_stays_and_so_does_the_run(self) -> None:
        self.output(*train("--save", "other", "--seed", 1))
        saved, other = self.folder / "saved", self.folder / "other"

        def swap() -> None:
            saved.rename(self.folder / "moved")
            shutil.copytree(other, saved)

        def copy(name: str) -> None:
            shutil.copy2(other / name, saved)

        for case, meddle, flags in (
            ("another folder", swap, ()),
            ("another folder, with threads", swap, ("--overwrite", "--mesh", "dp=2", "--zero", 3)),
            ("weights", lambda: copy("model.safetensors"), ()),
            ("a checkpoint", lambda: copy(CHECKPOINT), ("--overwrite",)),
            ("an adapter", lambda: (saved / "adapter_model.safetensors").write_text("mine"), ()),
        ):
            with self.subTest(case):
                for name in ("saved", "moved", "saved-rescued"):
                    shutil.rmtree(self.folder / name, ignore_errors=True)
                self.output(*train(*flags, "--save", "saved"))
                with self.started(*resume(*flags, "--save", "saved", steps=ENDLESS)) as job:
                    self.wait_for("step ", job)
                    meddle()
                    theirs = self.contents("saved")
                    job.terminate()
                    self.assertRegex(self.wait_for("gpt: ", job), "did not write.* are in .*saved-rescued")
                    self.assertEqual(job.wait(), 1)
                theirs.pop(".tgraph-lock", None)
                self.assertEqual(self.contents("saved"), theirs)
                shutil.rmtree(saved)
                (self.folder / "saved-rescued").rename(saved)
                self.assertGreater(self.saved_step(), 3)
                self.check_goes_on(*flags)

    def test_processes_that_save_often_give_way_to_a_model_that_takes_the_name(self) -> None:
        self.output(*train("--save", "other", "--seed", 1))
        theirs = self.contents("other")
        (self.folder / "first").mkdir()
        (self.folder / "saved").symlink_to("first")
        (self.folder / "link").symlink_to("other")
        words = train("--zero", 3, "--save", "saved", "--save-every", 1, steps=ENDLESS)
        with self.started(*words, launch=self.processes(2)) as job:
            self.wait_for("saved to", job)
            self.wait_for("step ", job)
            (self.folder / "link").replace(self.folder / "saved")
            self.wait_for("cannot save to saved", job)
            for _ in range(2):
                self.assertIn("first-rescued at step", self.wait_for("saved to", job))
        self.assertEqual(self.contents("other"), theirs)
        self.output(*evaluate(model="first-rescued"))

    def test_a_link_of_a_killed_save_to_no_file_is_no_file(self) -> None:
        self.output(*train("--save", "saved"))
        (self.folder / "saved/.tgraph-switch").mkdir()
        for name in ("vocab.json", "base_config.json", "adapter_config.json", "model.safetensors.index.json"):
            (self.folder / "saved" / name).symlink_to(f".tgraph-switch/current/{name}")
        self.output(*evaluate(model="saved"))
        self.check_goes_on()

    def test_a_second_saver_is_refused(self) -> None:
        self.output(*train("--save", "saved"))
        with self.started(*resume("--save", "saved", steps=ENDLESS)) as job:
            self.wait_for("step ", job)
            for words in (resume(), train("--overwrite")):
                self.refusal("another run is saving there", *words, "--save", "saved")
        self.check_goes_on()

    def assert_one_step(self) -> None:
        """As any other program would read the two files."""
        header, data = self.read(f"saved/{CHECKPOINT}")
        embedding = data[slice(*header["weight/wte.weight"]["data_offsets"])]
        self.assertEqual(self.weights("saved")["transformer.wte.weight"].tobytes(), embedding)

    def test_100_kills_in_a_save(self) -> None:
        flags = (
            *STATEFUL,
            "--batch",
            1,
            "--seq",
            8,
            "--save-every",
            1,
        )  # saving takes most of the time
        self.output(*train(*flags, "--save", "saved", steps=1, model="model"), "--log", "log")
        files = {*(self.folder / "saved").iterdir(), self.folder / "saved/.tgraph-lock"}
        moments = random.Random(0)
        in_a_save = 0
        for _ in range(2000):
            with self.started(*resume("--save", "saved", "--log", "log", steps=ENDLESS)) as job:
                reported = int(self.wait_for("saved to", job).split()[-1])
                time.sleep(moments.uniform(0, 0.02))
            self.assertEqual(job.returncode, -signal.SIGKILL)
            self.assertGreaterEqual(self.saved_step(), reported)
            self.assert_one_step()
            leftovers = set((self.folder / "saved").iterdir()) - files
            self.assertLessEqual(len(leftovers), len(files))  # those of one save
            in_a_save += bool(leftovers)
            if in_a_save == 100:
                break
        self.assertEqual(in_a_save, 100)
        self.output(*evaluate(model="saved"))
        self.check_goes_on(*flags, "--log", "other.log")
        self.assertFalse(any(path.is_symlink() for path in (self.folder / "saved").iterdir()))
        steps = [json.loads(line)["step"] for line in (self.folder / "log").read_text().splitlines()]
        self.assertEqual(steps, list(range(1, len(steps) + 1)))

    def test_a_first_checkpoint_never_stands_without_its_config(self) -> None:
        for _ in range(5):
            shutil.rmtree(self.folder / "saved", ignore_errors=True)
            with self.started(*train("--save", "saved", steps=1)) as job:
                while job.poll() is None and not (self.folder / "saved" / CHECKPOINT).exists():
                    pass
            self.check_goes_on()

    def test_a_full_disk_leaves_the_last_checkpoint(self) -> None:
        flags = (*STATEFUL, "--mesh", "dp=2", "--zero", 3)
        self.output(*train(*flags, "--save", "saved"))
        before = self.contents("saved")
        for name in ("model.safetensors", CHECKPOINT):
            with self.subTest(name):
                launch = file_limit(len(before[name]) * 9 // 10)
                self.refusal(
                    f"saved/{name}: File too large", *resume(*flags, "--save", "saved"), launch=launch
                )
                self.assertEqual(self.contents("saved"), before)
        self.check_goes_on(*flags)

    def test_too_little_memory_is_a_message(self) -> None:
        self.output(*train("--save", "saved"))
        statuses = set()
        for kibibytes in range(24_000, 70_000, 200):
            launch = ("sh", "-c", f'ulimit -v {kibibytes} && exec "$@"', "sh")
            done = self.attempt(*train("--mesh", "dp=2,tp=2", model="saved", steps=1), launch=launch)
            if done.returncode != 127:  # the loader's own refusal
                self.assertIn(done.returncode, (0, 1), done.stderr)
                statuses.add(done.returncode)
        self.assertIn(1, statuses)


if __name__ == "__main__":
    main(__doc__)
