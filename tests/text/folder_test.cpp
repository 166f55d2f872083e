// Added tokens, and which of a folder's files has the last word. The rules are those of transformers 5.
#include "text/fixtures.hpp"

using namespace tgraph;
using test::BpeFolder, test::TokenizerFolder, test::WordPieceFolder;

namespace {

TEST_CASE_METHOD(BpeFolder, "added tokens: the longest wins, and new ones take the ids after the vocabulary",
                 "[text]") {
  folder.write("added_tokens.json", R"({"<x": 51, "<x y>": 50, "é!": 52})");
  CHECK(separate().encode("<x y><xé!") == Ids{33, 34, 35});
  CHECK(separate().decode(Ids{33, 35}) == "<x y>é!");
  CHECK(separate().size() == 36);
  CHECK(separate().id_of("<x") == 34);
}

TEST_CASE_METHOD(BpeFolder, "added tokens: tokenizer.json counts, and a stale vocab.json does not",
                 "[text]") {
  folder.write("config.json", R"({"model_type": "gpt2"})");
  CHECK(!separate().id_of("<pad>"));
  CHECK(single(R"({"added_tokens": [{"id": 33, "content": "<pad>", "special": true}]})").encode("a<pad>") ==
        Ids{0, 33});
}

TEST_CASE_METHOD(BpeFolder, "added tokens: each key that declares one is read", "[text]") {
  for (const char* settings :
       {R"({"pad_token": "<x>"})", R"({"image_token": "<x>"})",
        R"({"mask_token": {"__type": "AddedToken", "content": "<x>"}})",
        R"({"additional_special_tokens": ["<x>"], "extra_special_tokens": {}})",
        R"({"extra_special_tokens": ["<x>"]})", R"({"extra_special_tokens": {"image_token": "<x>"}})",
        R"({"added_tokens_decoder": {"33": {"content": "<x>"}}})"}) {
    configure(settings);
    CHECK(separate().encode("a<x>") == Ids{0, 33});
  }
  configure(R"({"z_token": "<z>", "y_token": "<y>", "pad_token": "<x>"})");
  CHECK(separate().encode("<x><y><z>") == Ids{33, 35, 34});

  folder.write("special_tokens_map.json", R"({"pad_token": "<old>"})");
  configure(R"({"pad_token": "<x>"})");
  CHECK(separate().id_of("<old>") == 33);
  CHECK(!separate().id_of("<x>"));
  configure(R"({"pad_token": "<x>", "added_tokens_decoder": {}})");
  CHECK(!separate().id_of("<old>"));
  CHECK(separate().id_of("<x>") == 33);
}

TEST_CASE_METHOD(BpeFolder, "added tokens: lstrip, rstrip and single_word", "[text]") {
  const Tokenizer tokenizer = single(R"({"added_tokens": [{"id": 33, "content": "<l>", "lstrip": true},
    {"id": 34, "content": "<r>", "rstrip": true}, {"id": 35, "content": "cs", "single_word": true},
    {"id": 36, "content": "\n", "rstrip": true, "lstrip": true}]})");
  CHECK(pieces(tokenizer, "b \u00A0<l> b <r>\u00A0 b<r> <l>") ==
        Pieces{"b", "<l>", " ", "b", " ", "<r>", "b", "<r>", "<l>"});
  CHECK(pieces(tokenizer, "cs!écs cs1 cs") ==
        Pieces{"cs", "!", "é", "c", "s", " ", "c", "s", "1", " ", "cs"});
  CHECK(tokenizer.encode(std::string(300'000, '\n')) == Ids{36});
}

TEST_CASE_METHOD(WordPieceFolder, "added tokens: normalized ones match the normalized text", "[text]") {
  const std::string tokens = R"("added_tokens_decoder": {"29": {"content": "Éb", "normalized": true},
    "30": {"content": "Ba", "normalized": false}})";
  configure("{" + tokens + "}");
  CHECK(cut("EB aébb Ba ba [MASK]") == "29 a 29 b 30 b ##a [MASK]");
  configure("{" + tokens + R"(, "split_special_tokens": true})");
  CHECK(cut("Ba [MASK]") == "30 [ mask ]");
}

TEST_CASE_METHOD(BpeFolder, "folder: add_bos_token counts only where there is no tokenizer.json", "[text]") {
  configure(
      R"({"tokenizer_class": "GPT2TokenizerFast", "add_bos_token": true, "add_eos_token": true, "eos_token": "!"})");
  CHECK(pieces(separate(), "a") == Pieces{"<|endoftext|>", "a", "!"});
  CHECK(pieces(single(), "a") == Pieces{"a"});
  CHECK(
      pieces(
          single(R"({"post_processor": {"type": "TemplateProcessing", "special_tokens": {"x": {"ids": [32]}},
    "single": [{"SpecialToken": {"id": "x", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]}})"),
          "a") == Pieces{"<|endoftext|>", "a"});
}

TEST_CASE_METHOD(BpeFolder, "folder: a class builds its own stages", "[text]") {
  const char* patch = R"({"pre_tokenizer": {"add_prefix_space": true, "use_regex": false}})";
  CHECK(pieces(single(patch), "ca1") == Pieces{" ", "c", "a1"});
  folder.write("config.json", R"({"model_type": "gpt2"})");
  CHECK(pieces(read(), "ca1") == Pieces{"c", "a", "1"});
  configure(R"({"add_prefix_space": true})");
  CHECK(pieces(read(), "ca1") == Pieces{" ", "c", "a", "1"});
  configure(R"({"tokenizer_class": "PreTrainedTokenizerFast"})");
  CHECK(pieces(read(), "ca1") == Pieces{" ", "c", "a1"});
  configure(R"({"tokenizer_class": "RobertaTokenizer"})");
  CHECK(pieces(read(), "a<mask>") == Pieces{"<s>", "a", "<mask>", "</s>"});
}

TEST_CASE_METHOD(BpeFolder, "folder: a class or a setting that it cannot follow is refused by name",
                 "[text]") {
  static_cast<void>(single(R"({"normalizer": {"type": "NFC"}})"));
  const std::pair<const char*, const char*> cases[] = {
      {R"({"tokenizer_class": "CLIPTokenizer"})", "tokenizer_class is \"CLIPTokenizer\""},
      {R"({"tokenizer_class": "BertTokenizer"})", "does not fit the folder's BertTokenizer"},
      {R"({"auto_map": {"AutoTokenizer": ["own.Tokenizer", null]}})", "auto_map/AutoTokenizer"},
      {R"({"fast_tokenizer_files": ["tokenizer.4.json"]})", "fast_tokenizer_files"},
      {R"({"fix_mistral_regex": true})", "fix_mistral_regex"},
      {R"({"never_split": ["a"]})", "never_split"},
      {R"({"do_basic_tokenize": false})", "do_basic_tokenize"},
      {R"({"truncation_side": "middle"})", "truncation_side is \"middle\""},
      {R"({"split_special_tokens": "yes"})", "split_special_tokens is \"yes\""},
      {R"({"added_tokens_decoder": {"a~/": {"content": "x"}}})", "must go by id"},
      {"{", "tokenizer_config.json: not valid JSON"},
  };
  for (const auto& each : cases) {
    configure(each.first);
    CHECK_ERROR(read(), each.second);
  }
  folder.write("config.json", R"({"model_type": "other"})");
  configure("{}");
  CHECK_ERROR(read(), "model_type is \"other\", whose tokenizer is not known");
  configure(R"({"tokenizer_class": "GPT2Tokenizer"})");
  CHECK_ERROR(read(), "whether tokenizer_class or tokenizer.json counts");
  CHECK(single().size() == 33);
}

TEST_CASE_METHOD(TokenizerFolder, "folder: one without a tokenizer that we know is refused", "[text]") {
  CHECK_ERROR(Tokenizer(folder / "absent"), "no such folder");
  folder.write("config.json", R"({"model_type": "gpt2"})");
  CHECK(!Tokenizer::is_in(folder.path()));
  CHECK_ERROR(read(), "has no tokenizer");
  folder.write("vocab.txt", "[UNK]\n");
  CHECK_ERROR(read(), "has vocab.txt but no vocab.json");
  std::filesystem::rename(folder / "vocab.txt", folder / "spiece.model");
  CHECK(Tokenizer::is_in(folder.path()));
  CHECK_ERROR(read(), "spiece.model is of a kind of tokenizer that is not supported");
  std::filesystem::remove(folder / "spiece.model");
  std::filesystem::create_symlink("gone", folder / "tokenizer.json");
  CHECK(Tokenizer::is_in(folder.path()));
  CHECK_ERROR(read(), "tokenizer.json: No such file");
}

}  // namespace
