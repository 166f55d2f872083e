"""Tests the keys of the gpt example's folders. Usage: gpt_folders_test.py GPT [MPIRUN]"""

from __future__ import annotations

import json
import shutil

from gpt_cli import GptCase, evaluate, generate, main, train

GREEDY = ("--temperature", 0)


def byte_symbols() -> list[str]:
    """How a byte-level vocabulary spells each byte."""
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = iter(range(256, 512))
    return [chr(byte if byte in printable else next(others)) for byte in range(256)]


class FolderCase(GptCase):
    def write(self, name: str, content: object) -> None:
        (self.folder / name).write_text(json.dumps(content))


class Tokens(FolderCase):
    def test_tokens_that_are_declared_outside_the_vocabulary(self) -> None:
        self.write("model/vocab.json", {symbol: byte for byte, symbol in enumerate(byte_symbols())})
        (self.folder / "model/merges.txt").write_text("#version: 0.2\n")
        self.write("model/added_tokens.json", {"<|endoftext|>": 256, "<pad>": 257})
        words = ("tokenize", "--model", "model", "--prompt", "Hi<pad>")
        self.assertEqual(self.output(*words), "72 105 257\n")
        self.write("model/tokenizer_config.json", {"add_bos_token": True, "bos_token": "<|endoftext|>"})
        self.assertEqual(self.output(*words), "256 72 105 257\n")

    def test_bytes_serve_only_weights_that_bytes_may_have_trained(self) -> None:
        self.output(*train("--save", "saved", model=self.make_model("wordy", vocab_size=513)))
        self.output(*evaluate(model="saved"))
        self.make_model("saved", vocab_size=513)  # as if it came from elsewhere
        for words in (evaluate(model="saved"), generate(model="saved"), train(model="saved")):
            self.refusal("saved has no tokenizer", *words)

    def test_a_tokenizer_of_another_kind_is_refused(self) -> None:
        for name in ("vocab.txt", "tokenizer.model"):
            model = self.make_model(f"with_{name}")
            (self.folder / model / name).write_text("[UNK]\nthe\n")
            self.refusal(f"{model}", *evaluate(model=model))

    def test_a_character_that_is_cut_short_is_still_utf8(self) -> None:
        (self.folder / "text.txt").write_text("\U0001f600" * 50, encoding="utf-8")
        self.output(*train("--lr", 0.01, "--save", "saved", steps=60))
        words = ("generate", "--model", "saved", "--prompt", "\U0001f600", *GREEDY, "--tokens")
        self.assertEqual(self.output(*words, 4), "\U0001f600" * 2 + "\n")
        self.assertEqual(self.output(*words, 3), "\U0001f600\ufffd\n")

    def test_a_text_that_is_shorter_than_a_sequence_is_reported(self) -> None:
        (self.folder / "text.txt").write_text("abc")
        self.assertRegex(self.output(*train("--seq", 16)), "--seq is 16, but .* 3 tokens")


class Dropout(FolderCase):
    def test_the_configs_rates_hold_unless_the_flag_is_given(self) -> None:
        def loss(*flags: object, **rates: float) -> float:
            return self.log(*train(*flags, model=self.make_model("model", **rates), steps=1))[0]["loss"]

        keys = ("attn_pdrop", "resid_pdrop", "embd_pdrop")
        self.assertEqual(len({loss(), *(loss(**{key: 0.5}) for key in keys)}), 4)
        self.assertEqual(loss(**dict.fromkeys(keys, 0.25)), loss("--dropout", 0.25))
        self.assertEqual(loss("--dropout", 0, attn_pdrop=0.5), loss())


class Generation(FolderCase):
    def tokens(self, *flags: object, **keys: object) -> list[int]:
        self.write("model/generation_config.json", keys)
        return [int(line["token"]) for line in self.log(*generate(*flags))]

    def test_any_of_the_stop_tokens_ends_it(self) -> None:
        free = self.tokens()
        first = next(at for at in range(3, 64) if free[at] not in free[:at])
        never = next(token for token in range(256) if token not in free)
        for stops in ([never, free[first]], [free[first], never], free[first]):
            self.assertEqual(self.tokens(eos_token_id=stops), free[: first + 1])
        self.assertGreater(len(self.tokens(eos_token_id=free[first], min_new_tokens=first + 1)), first + 1)

    def test_the_files_settings_are_the_defaults(self) -> None:
        self.assertEqual(self.tokens(do_sample=False), self.tokens(*GREEDY))
        self.assertEqual(self.tokens(do_sample=True), self.tokens("--temperature", 1, "--top-k", 50))
        self.assertEqual(
            self.tokens(temperature=0.01, top_k=9, top_p=0.9),
            self.tokens("--temperature", 0.01, "--top-k", 9, "--top-p", 0.9),
        )
        self.assertEqual(self.tokens(min_p=1), self.tokens(*GREEDY))
        self.assertEqual(self.tokens("--temperature", 2, do_sample=False), self.tokens("--temperature", 2))
        self.assertEqual(len(self.tokens(max_new_tokens=5, max_length=50)), 5)
        self.assertEqual(len(self.tokens(max_length=12)), 12 - len("The quick"))
        self.assertEqual(len(self.tokens("--tokens", 7, max_length=2)), 7)

    def test_tokens_are_barred_and_penalized(self) -> None:
        greedy = self.tokens(*GREEDY)
        self.assertLess(len(set(greedy)), 32)
        self.assertFalse(set(self.tokens(*GREEDY, suppress_tokens=greedy)) & set(greedy))
        self.assertEqual(len(set(self.tokens(*GREEDY, repetition_penalty=100))), 64)
        text = [*b"The quick", *self.tokens(*GREEDY, no_repeat_ngram_size=2)]
        self.assertEqual(len({(text[at], text[at + 1]) for at in range(72)}), 72)

    def test_other_methods_are_refused_by_name(self) -> None:
        for key, value in {
            "num_beams": 4,
            "typical_p": 0.9,
            "bad_words_ids": [[1]],
            "stop_strings": "END",
            "forced_eos_token_id": 0,
            "temperature": "hot",
            "eos_token_id": {"a": 1},
            "max_length": 3,
        }.items():
            self.write("model/generation_config.json", {key: value})
            self.refusal(f"generation_config.json: {key} is", *generate())
        (self.folder / "model/generation_config.json").unlink()
        self.refusal("config.json: num_beams is", *generate(model=self.make_model("old", num_beams=2)))


class Adapters(FolderCase):
    def test_an_adapter_beside_whole_weights_is_applied(self) -> None:
        self.output(*train("--save", "base"))
        self.output(*train("--lora", 2, "--lr", 0.05, "--save", "adapter", model="base"))
        self.assertNotIn("config.json", self.contents("adapter"))  # or transformers would not find the base
        plain = self.log(*evaluate(model="base"))
        expected = self.log(*evaluate("--adapter", "adapter", model="base"))
        self.assertGreater(abs(plain[0]["loss"] - expected[0]["loss"]), 1e-4)
        for name in ("adapter_config.json", "adapter_model.safetensors"):
            shutil.copy(self.folder / "adapter" / name, self.folder / "base")
        self.output("merge", "--model", "base", "--save", "merged")
        for words in (
            evaluate(model="base"),
            evaluate("--adapter", "base", model="base"),
            evaluate(model="merged"),
        ):
            self.assert_same_run(self.log(*words), expected)
        self.refusal("cannot take a second", *evaluate("--adapter", "adapter", model="base"))
        self.refusal("cannot take a second", *train("--lora", 2, model="base"))


if __name__ == "__main__":
    main(__doc__)
