// The context of the manual's snippets; see check_snippets.py. They are compiled, and not run.
// clang-format off
#include <fstream>
#include <iostream>
#include <stop_token>

#include "../api/headers.hpp"

namespace readme {
#include "README/tgraph"
}  // namespace readme

namespace language {
namespace tg = tgraph;
namespace lm = tgraph::lm;
using lm::Batch, lm::Feature, lm::Pair, lm::Vocab, tg::f32;
void application() {
#include "README/fine-tuning-a-language-model"
}
void steps() {
#include "language-models/loading"
#include "language-models/training"
#include "language-models/generating"
#include "language-models/saving"
#include "language-models/quantized-models"
}
using Heads = tg::Value<f32, Batch, lm::Seq, lm::Head, Feature>;
void pieces(Heads q, Heads k, Heads v, lm::Tokens positions, tg::Value<f32, Batch, Vocab> logits, tg::Value<bool, Batch, Vocab> seen) {
#include "language-models/rotary-embedding"
#include "language-models/the-key-value-cache"
#include "language-models/sampling"
#include "text/conversations"
}
}  // namespace language

namespace tutorial {
#include "tutorial/tensors"
#include "tutorial/parameters"
#include "tutorial/sharding"
void run(const tg::Tensor<f32, Batch, Pixel>& images, const tg::Tensor<i64, Batch>& labels) {
#include "tutorial/tensors-2"
#include "tutorial/training"
#include "tutorial/a-memory-budget"
#include "tutorial/sharding-2"
}
}  // namespace tutorial

#include "models/dimensions-and-values"
struct Hidden : tg::Dim<"hidden"> {};
struct Layer : tg::Dim<"layer"> {};
struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};
#include "models/parameters"
struct Mlp {
  BOOST_HANA_DEFINE_STRUCT(Mlp, (Value<f32, Embed, Hidden>, up), (Value<f32, Hidden, Embed>, down));
};
using Line = tg::Mesh<tg::Axis<"x">>;
constexpr auto model = forward;
constexpr Value<f32> loss(Net w, Stream x, Stream labels) {
  return tg::sum(forward(w, tg::shard_tensor<Line, tg::Shard<Batch>>(x)) * labels);
}
extern tg::Weights<Net> weights;
extern tg::Trainer<loss> trainer;
extern tg::Tensor<f32, Batch, Seq, Embed> x, y, labels, x1, x2, labels1, labels2;
extern tg::Options options;
extern tg::Sizes sizes;

namespace models {
using Grid = Line;
struct Head : tg::Dim<"head", 4> {};
struct Feature : tg::Dim<"feature"> {};
constexpr Stream attend(Stream x) {
#include "models/ops"
static_assert(std::same_as<decltype(rows), const Value<f32, Batch, Seq>>);
static_assert(std::same_as<decltype(keys), const Value<f32, Batch, Key, Head, Feature>>);
return y + rows;
}
static_assert(tg::Compiled<attend>::size > 0);
constexpr auto layered(Net w, Stream first, Value<f32, Layer> scales) {
#include "models/more-from-repeat"
return std::tuple{last, sizes};
}
static_assert(tg::Compiled<layered>::size > 0);
#include "models/several-structs"
constexpr auto packed(Value<f32, Batch, Head, Seq, Feature> q, Value<tg::i64, Batch, Seq> documents, Value<f32, Head, Seq, Key> bias) {
const auto k = tg::rename<Seq, Key>(q), v = k;
#include "models/attention"
return mixed;
}
static_assert(tg::Compiled<packed>::count("attention") == 1);
#include "models/settings"
#include "models/settings-2"
void run(std::span<const f32> values, std::span<const f32> span) {
#include "models/weights-and-tensors"
#include "models/starting-values"
#include "models/bind-and-run"
#include "models/looking-at-a-graph"
}
}  // namespace models

namespace training {
#include "training/further-results-and-gradients"
#include "training/a-rule-of-your-own"
static_assert(tg::UpdateRule<Signum>);
std::shared_ptr<tg::Accelerator> open_gpu();
void run(int step, int drawn, double counted1, double counted2, tg::Communicator& ranks, decltype(x) tokens) {
{
#include "training/training"
}
{
#include "training/groups-and-frozen-parameters"
}
{
#include "training/schedules"
}
{
#include "training/accumulation"
}
{
#include "training/the-optimizers-alone"
}
{
#include "training/lora"
}
{
#include "training/mixed-precision"
}
{
#include "memory/training-in-the-memory-that-you-have"
}
{
#include "formats/weights-in-8-and-4-bits"
#include "formats/training"
#include "formats/saving-and-mapping"
}
{
#include "training/zero"
}
{
#include "training/checkpoints"
}
{
tg::StandaloneOptimizer optimizer(tg::AdamW{});
std::vector<float> parameters;
#include "training/checkpoints-2"
}
{
#include "sharding/running"
}
{
#include "parallel/letting-the-search-choose"
}
{
#include "parallel/describing-the-machines"
#include "parallel/pipelines"
}
{
#include "cuda/opening-a-gpu"
}
{
#include "pictures/pictures-and-profiles"
}
}
}  // namespace training

namespace coming_from {
struct Linear {
  BOOST_HANA_DEFINE_STRUCT(Linear, (Value<f32, Embed, Hidden>, weight), (Value<f32, Hidden>, bias));
};
#include "coming-from/coming-from-pytorch-jax-or-paddle"
}  // namespace coming_from

namespace sharding {
#include "sharding/sharding"
constexpr Value<f32, Row, Column> moves(Value<f32, Row, Column> x) {
#include "sharding/operations"
#include "sharding/local-pieces"
return whole + global;
}
static_assert(std::ranges::count(tg::Compiled<moves>::collectives(), "all_to_all", &tg::Collective::kind) == 1);
}  // namespace sharding

namespace chunking {
struct Query : tg::Dim<"query"> {};
struct Key : tg::Alias<Query, "key"> {};
struct Feature : tg::Dim<"feature", 64> {};
using Rows = Value<f32, Query, Feature>;
#include "chunking/one-small-graph.1"
constexpr Rows by_hand(Rows x, Value<f32, Key, Feature> keys) {
#include "chunking/regions-by-hand"
}
void run() {
#include "chunking/one-small-graph.2"
#include "chunking/dimension-flow"
tg::bind<by_hand>();
}
}  // namespace chunking

namespace layers {
struct Height : tg::Dim<"height"> {};
struct Width : tg::Dim<"width"> {};
struct Rows : tg::Dim<"rows"> {};
struct Columns : tg::Dim<"columns"> {};
struct In : tg::Dim<"in"> {};
struct Time : tg::Dim<"time"> {};
struct Unit : tg::Dim<"unit"> {};
#include "layers/windows.1"
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Value<f32, Kh, Kw, In, Unit>, filter), (Value<f32, Unit>, bias), (tg::Gru<In, Unit>, gru));
};
using Block = Value<f32, Batch, Time, In>;
void windows(Net w, Value<f32, Batch, Height, Width, In> x) {
#include "layers/windows.2"
using Out = Unit;
#include "layers/upsampling"
}
void scans(Net w, Block x, Value<f32, Batch, In> first) {
#include "layers/scans"
}
#include "layers/state.1"
void state(tg::Weights<Net>& weights, tg::Tensor<f32, Batch, Time, In> first_block, decltype(first_block) second_block) {
#include "layers/state.2"
}
struct Seen {
  BOOST_HANA_DEFINE_STRUCT(Seen, (Value<f32, In>, seen));
};
constexpr Value<f32, Batch, In> center(Seen w, Value<f32, Batch, In> x) {
#include "layers/statistics"
}
static_assert(tg::Compiled<center>::size > 0);
void derivatives(Value<f32, Batch> u, Value<f32, Batch> x, Value<f32, Batch> y) {
#include "layers/derivatives"
}
}  // namespace layers

namespace embedding {
#include "embedding/a-model-in-one-source-file.1"
#include "embedding/a-model-in-one-source-file.2"
void run(void* block, std::size_t size, std::span<const char> embedded, std::stop_source source, std::vector<f32> values) {
{
#include "embedding/your-threads"
}
{
#include "embedding/your-memory"
}
{
#include "embedding/weights-from-a-file-or-from-bytes"
}
{
#include "embedding/cancelling"
}
{
#include "embedding/a-model-in-one-source-file.3"
}
}
}  // namespace embedding

namespace eager_calls {
struct Found : tg::Dim<"found"> {};
#include "eager/op-objects.2"
void run(tg::Tensor<f32, Row> x, decltype(x) a, decltype(x) b, decltype(x) c, decltype(x) d, tg::Tensor<bool, Row> mask) {
#include "eager/op-objects.1"
#include "eager/op-objects.3"
#include "eager/sizes-that-depend-on-the-data"
#include "eager/threads-and-streams"
#include "eager/distributed-values"
}
void whole_model() {
#include "eager/running-a-model-eagerly"
}
void print(Stream x) {
#include "eager/printing"
}
}  // namespace eager_calls

namespace ops {
#include "ops/your-own-op"
#include "ops/pointwise-ops.1"
#include "ops/pointwise-ops.2"
#include "ops/several-results.1"
#include "ops/updating-in-place"
using tg::f64;
void run(Value<f32, Row, Column> x, decltype(x) y, tg::Tensor<f32, Row, Column> tensor, tg::Tensor<f64, Row, Column> sample) {
{
#include "ops/pointwise-ops.3"
#include "ops/several-results.2"
}
{
#include "ops/your-own-op-2"
#include "ops/the-law-checker"
}
}
struct Kernel : tg::OpKernel<f32> {
#include "ops/choice"
std::vector<float> packed;
#include "ops/state"
};
}  // namespace ops

namespace interop {
constexpr Value<f32, Row> sums(Value<f32, Row, Column> x) { return tg::sum<Column>(x); }
void run(tg::Program<sums>& program, const std::vector<f32>& values, DLManagedTensorVersioned* managed) {
#include "interop/your-own-memory"
#include "interop/dlpack"
#include "interop/safetensors"
#include "interop/files-with-their-own-names"
}
}  // namespace interop

namespace text {
namespace tg = tgraph;
void run() {
#include "text/text"
#include "text/encoding"
#include "text/decoding"
}
}  // namespace text

void building(const std::vector<tg::Index>& widths, const std::vector<f32>& pixels, const std::vector<tg::i64>& digits) {
#include "builder/graphs-that-arrive-at-run-time"
#include "builder/dimensions"
#include "builder/meshes"
}

#ifdef TGRAPH_TESTS_HAVE_ONNX
void importing(const std::vector<f32>& pixels, const std::vector<tg::i64>& classes) {
#include "onnx/in-a-program"
}
#endif

namespace static_programs {
constexpr tg::EmbeddedTensor stored[] = {{"up", "F16", {4, 16}, {"0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"}},
                                         {"down", "F16", {16}, "0123456789abcdef0123456789abcdef"}};
#include "static/static-programs"
#include "static/weights-in-flash"
#include "static/a-budget"
#include "static/training"
}  // namespace static_programs
