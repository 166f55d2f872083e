// Continues prompts, a batch at a time, with one compiled program from tokens to the next token.
#pragma once

#include <tgraph/lm/generation.hpp>
#include <tgraph/lm/model.hpp>
#include <tgraph/nn/sampling.hpp>

namespace tgraph::lm {

/// For each row, the token that is sampled to follow it.
template <class Model>
constexpr Value<i64, Batch> next_token(Model w, Tokens tokens, Tokens positions,
                                       Value<bool, Batch, Vocab> seen, Value<bool, Batch, Vocab> barred,
                                       Value<f32, Batch> draws) {
  const auto scores = penalize_repeats(next_logits(w, tokens, positions), seen, settings::repetition_penalty);
  return sample<Vocab>(where(barred, -std::numeric_limits<f32>::infinity(), scores), draws,
                       {settings::temperature, settings::top_k, settings::top_p, settings::min_p});
}

/// It keeps the keys and values of its last call, and reads only what a prompt does not share with the text
/// that was in its row. So after the weights change, call `forget`. On a mesh, all ranks call it alike.
class Generator {
 public:
  using Text = std::vector<i64>;
  /// Hears each token as it comes, with the number of its prompt.
  using Listener = std::function<void(Index prompt, i64 token)>;

  /// The options' sizes say how many prompts run at once, and how many of their tokens. It takes fewer tokens
  /// if the budget needs that.
  template <class Model>
  Generator(const Weights<Model>& weights, const Config& config, Options options, Generation how)
      : how_(std::move(how)), vocab_(config.vocab), window_(config.positions), seed_(options.seed) {
    if (!(how_.repetition_penalty > 0))
      detail::fail("tgraph::lm::Generator: repetition_penalty is ", how_.repetition_penalty,
                   "; it must be above 0.");
    check_ids(how_.stops, "stops"), check_ids(how_.suppressed, "suppressed");
    options.settings.erase(std::string(settings::attention_dropout.name));
    for (const auto& [setting, value] :
         {std::pair(settings::temperature, how_.samples ? how_.temperature : 0),
          {settings::top_k, static_cast<double>(how_.top_k)},
          {settings::top_p, how_.top_p},
          {settings::min_p, how_.min_p},
          {settings::repetition_penalty, how_.repetition_penalty},
          {settings::sequence_parallel, 0}})
      options.settings[std::string(setting.name)] = value;
    const auto program = bind_within_budget<next_token<Model>>(weights, options);
    plan_ = program->plan();
    step_ = [program](const Inputs& in) {
      return (*program)(in.tokens, in.positions, in.seen, in.barred, in.draws).values();
    };
  }

  /// As the folder says.
  template <class Model>
  Generator(const Weights<Model>& weights, const Config& config, const Options& options)
      : Generator(weights, config, options, read_generation(config)) {}

  [[nodiscard]] const Plan& plan() const { return plan_; }
  /// How many tokens of prompts and answers it has read, over all rows and calls.
  [[nodiscard]] Index tokens_read() const { return read_; }
  void forget() { cached_.clear(); }

  /// Throws what a call would for this prompt.
  void check(const Text& prompt) const {
    if (prompt.empty() && !how_.start)
      detail::fail("the prompt is empty, and the model has no token to start from.");
    check_ids(prompt.empty() ? Text{how_.start.value_or(0)} : prompt, "the prompt");
    const Index given = std::max<Index>(std::ssize(prompt), 1);
    if (given > window_)
      detail::fail("a prompt of ", given, " tokens is past the model's limit of ", window_, " positions.");
    if (!how_.most_tokens && how_.max_length.value_or(given + 1) <= given)
      detail::fail("max_length is ", how_.max_length.value_or(0), ", and the prompt has ", given,
                   " tokens. Give the number of tokens to add.");
  }

  /// The tokens that it adds to each prompt, but for one that stops it.
  std::vector<Text> operator()(std::span<const Text> prompts, const Listener& listener = {}) {
    std::vector<Row> rows;
    rows.reserve(prompts.size());
    for (const Text& prompt : prompts) rows.push_back(row_for(prompt, std::ssize(rows)));
    for (Index first = 0; first < std::ssize(rows); first += rows_)
      run(std::span(rows).subspan(static_cast<std::size_t>(first),
                                  static_cast<std::size_t>(std::min(rows_, std::ssize(rows) - first))),
          listener);
    std::vector<Text> added;
    added.reserve(rows.size());
    for (const Row& row : rows) added.emplace_back(row.text.begin() + row.given, row.text.end());
    return added;
  }

  Text operator()(const Text& prompt, const Listener& listener = {}) {
    return (*this)(std::span(&prompt, 1), listener)[0];
  }

 private:
  struct Inputs {
    TensorView<const i64, Batch, Seq> tokens, positions;
    TensorView<const bool, Batch, Vocab> seen, barred;
    TensorView<const f32, Batch> draws;
  };

  struct Row {
    Index number = 0;
    Text text;
    Index given = 0, least = 0, most = 0;  // lengths of the text
    std::uint64_t key = 0;                 // of its draws
    [[nodiscard]] bool goes_on() const { return std::ssize(text) < most; }
  };

  /// Pieces of a prompt are chunks of `Seq`, which the planner cannot make, since attention needs all of it.
  template <auto Step>
  std::shared_ptr<Program<Step>> bind_within_budget(const auto& weights, Options options) {
    rows_ = options.sizes.find(Batch::spec.name);
    for (piece_ = options.sizes.find(Seq::spec.name);;) {
      try {
        return std::make_shared<Program<Step>>(weights, options);
      } catch (const OverBudget& refusal) {
        if (piece_ == 1) throw;
        options.budget =
            Budget::bytes(std::max<Index>(refusal.limit, 1));  // a percentage is of the first size
      }
      for (const Size& each : std::exchange(options.sizes, {size<Seq>(piece_ /= 2)})) {
        if (each.name != Seq::spec.name) options.sizes.add(each);
      }
    }
  }

  void check_ids(const Text& ids, const char* where) const {
    for (const i64 id : ids) {
      if (id < 0 || id >= vocab_)
        detail::fail("token id ", id, " of ", where, " is out of range: the model's vocabulary has ids 0 to ",
                     vocab_ - 1, ".");
    }
  }

  Row row_for(Text prompt, Index number) {
    check(prompt);
    if (prompt.empty()) prompt = {how_.start.value_or(0)};
    const Index given = std::ssize(prompt);
    const auto after = [given](Index more) {
      return given + std::min(more, std::numeric_limits<Index>::max() - given);
    };
    return {number,
            std::move(prompt),
            given,
            how_.least_tokens ? after(*how_.least_tokens) : how_.min_length.value_or(0),
            how_.most_tokens ? after(*how_.most_tokens) : how_.max_length.value_or(given + 64),
            detail::random_bits(seed_, prompts_++)};
  }

  void run(std::span<Row> rows, const Listener& listener) {
    const Index count = std::ssize(rows);
    // With another number of rows, other ranks would have them.
    if (cached_.size() != rows.size()) cached_.assign(rows.size(), {});
    Tensor<bool, Batch, Vocab> seen({count, vocab_}), barred({count, vocab_});
    Tensor<f32, Batch> draws({count});
    for (Index r = 0; const Row& row : rows) {
      for (const i64 id : row.text) seen(r, id) = true;
      ++r;
    }
    while (std::ranges::any_of(rows, &Row::goes_on)) {
      for (Index r = 0; const Row& row : rows) {
        bar(row,
            barred.values().subspan(static_cast<std::size_t>(r * vocab_), static_cast<std::size_t>(vocab_)));
        draws(r++) = detail::random_unit(row.key, row.text.size() - static_cast<std::size_t>(row.given));
      }
      const std::span<const i64> next = read(rows, seen, barred, draws);
      for (Index r = 0; r < count; ++r) {
        Row& row = rows[static_cast<std::size_t>(r)];
        if (!row.goes_on()) continue;
        const i64 token = next[static_cast<std::size_t>(r)];
        std::ranges::count(how_.stops, token) > 0 ? void(row.most = 0) : row.text.push_back(token);
        seen(r, token) = true;
        if (listener) listener(row.number, token);
      }
    }
  }

  void bar(const Row& row, std::span<bool> barred) const {
    std::ranges::fill(barred, false);
    if (!row.goes_on()) return;
    std::fill(barred.begin() + std::clamp<Index>(how_.known_tokens, 0, vocab_), barred.end(), true);
    const auto bar_token = [&](i64 id) { barred[static_cast<std::size_t>(id)] = true; };
    const std::span<const i64> text = row.text;
    const auto gram = static_cast<std::size_t>(std::max<Index>(how_.no_repeat_ngram_size, 0));
    for (std::size_t at = 0; gram > 0 && at + gram <= text.size(); ++at) {
      if (std::ranges::equal(text.subspan(at, gram - 1), text.last(gram - 1))) bar_token(text[at + gram - 1]);
    }
    std::ranges::for_each(how_.suppressed, bar_token);
    if (std::ssize(text) < row.least) std::ranges::for_each(how_.stops, bar_token);
  }

  /// Runs what the cache lacks of each row, so that all end in the last piece. Past the model's limit, a row
  /// is its latest tokens, whose positions all change with each new one.
  std::span<const i64> read(std::span<const Row> rows, const Tensor<bool, Batch, Vocab>& seen,
                            const Tensor<bool, Batch, Vocab>& barred, const Tensor<f32, Batch>& draws) {
    std::vector<std::span<const i64>> texts;
    Index longest = 0;
    for (const Row& row : rows) {
      Text& cached = cached_[texts.size()];
      const auto text = texts.emplace_back(std::span(row.text).last(
          row.goes_on() ? std::min(row.text.size(), static_cast<std::size_t>(window_)) : 0));
      if (text.empty()) continue;
      cached.erase(std::ranges::mismatch(cached, text.first(text.size() - 1)).in1, cached.end());
      longest = std::max(longest, std::ssize(text) - std::ssize(cached));
    }
    std::span<const i64> next;
    for (Index left = longest; left > 0;) {
      const Index length = detail::ceil_div(left, detail::ceil_div(left, piece_));
      Tensor<i64, Batch, Seq> tokens({std::ssize(rows), length}), positions({std::ssize(rows), length});
      for (Index r = 0; const std::span<const i64> text : texts) {
        for (Index t = 0; t < length; ++t) {
          const Index position = std::ssize(text) - left + t;
          const bool is_new = position >= std::ssize(cached_[static_cast<std::size_t>(r)]);
          positions(r, t) = is_new ? position : -1;
          tokens(r, t) = is_new ? text[static_cast<std::size_t>(position)] : 0;
        }
        ++r;
      }
      next = step_({tokens, positions, seen, barred, draws});
      for (Index i = 0; const i64 position : positions.values()) {
        if (position >= 0)
          cached_[static_cast<std::size_t>(i / length)].push_back(
              tokens.values()[static_cast<std::size_t>(i)]),
              ++read_;
        ++i;
      }
      left -= length;
    }
    return next;
  }

  Generation how_;
  Index vocab_, window_, rows_ = 0, piece_ = 0, read_ = 0;
  std::uint64_t seed_, prompts_ = 0;
  Plan plan_;
  std::function<std::span<const i64>(const Inputs&)> step_;
  std::vector<Text> cached_;  // by row
};

}  // namespace tgraph::lm
