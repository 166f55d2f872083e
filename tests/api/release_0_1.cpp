// A program on every public name of release 0.1. It is compiled, and not run. Add to it, but never change it:
// a release that it does not compile with breaks its users' programs.
#include <iostream>

#include "headers.hpp"

#ifdef TGRAPH_WITH_MPI
#include <tgraph/comm/mpi.hpp>
int mpi_size() { return tgraph::MpiCommunicator(MPI_COMM_WORLD).size(); }
#endif

namespace tg = tgraph;
using tg::f32, tg::f64, tg::i32, tg::i64, tg::Index, tg::Tensor, tg::Value;

void use(const auto&... /*anything*/) {}

struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column", 4> {};
struct Key : tg::Alias<Row, "key"> {};
struct Flat : tg::Dim<"flat"> {};
struct Tap : tg::Dim<"tap", 3> {};
struct X : tg::Axis<"x"> {};
using Line = tg::Mesh<X>;
using Matrix = Value<f32, Row, Column>;
using Vector = Value<f32, Column>;
using Data = Tensor<f32, Row, Column>;
struct Net {
  BOOST_HANA_DEFINE_STRUCT(Net, (Vector, gain), (tg::Stacked<Tap, Vector>, layers));
};

static_assert(TGRAPH_VERSION_MAJOR * 1'000'000 + TGRAPH_VERSION_MINOR * 1000 + TGRAPH_VERSION_PATCH >= 1000);
static_assert(tg::Element<i32> && tg::Dimension<Row> && tg::AnyValue<Matrix> && tg::Scalar<tg::Setting> &&
              tg::Operand<int>);
static_assert(tg::dtype_of<tg::bf16> == tg::DType::bf16 && tg::f16(1.0F).bits == 0x3C00 &&
              tg::ignored_label == -100);
static_assert(std::same_as<Matrix::element_type, f32> && std::derived_from<tg::Cancelled, tg::Error>);

void ops(Matrix x, Vector v, Value<i64, Row> labels, tg::BatchNorm<Column> norm, tg::Gru<Column, Flat> unit) {
  use(-x + v * 2 - x / 2, ((x < v) & (x <= 1)) | !(x > v), 1 >= x, tg::equal(x, v), tg::not_equal(x, 0));
  use(tg::abs(x), tg::exp(x), tg::log(x), tg::sin(x), tg::cos(x), tg::tanh(x), tg::sigmoid(x), tg::erf(x),
      tg::sqrt(x), tg::rsqrt(x));
  use(tg::relu(x), tg::silu(x), tg::gelu(x), tg::gelu_tanh(x), tg::maximum(x, v), tg::minimum(x, 0),
      tg::where(x > 0, x, 0));
  use(tg::cast<f64>(x), tg::contract<Column>(x, v), tg::sum(x), tg::mean<Row>(x), tg::max<Row>(x),
      tg::min<Row, Column>(x));
  use(tg::transpose<Column, Row>(x), tg::broadcast<Row, Column>(v),
      tg::split<Flat, Row, Column>(tg::merge<Flat, Row, Column>(x)));
  use(tg::slice<Row, Tap>(x, 1), tg::take<Row>(x, 1), tg::concat<Flat, Row, Row>(x, x),
      tg::gather<Column>(x, labels));
  use(tg::iota<Row, f32>(x), tg::extent<Row>(x), tg::full<f32, Row>(x, 1),
      tg::dropout(x, tg::Setting{"rate", 0.1}));
  use(tg::softmax<Row>(x), tg::top_k<Row, Flat>(x), tg::layer_norm<Column>(x, v, v, 1e-5),
      tg::rms_norm<Column>(x, v), tg::cross_entropy<Column>(x, labels));
  const auto k = tg::rename<Row, Key>(x);
  use(tg::attention<Column, Key>(x, k, k),
      tg::attention<Column, Key>(x, k, k, tg::causal_mask<Row, Key>(x), 0.1));
  const tg::Window<tg::Slide<Row, Tap, Flat>> window{
      .stride = 2, .dilation = 1, .padding = 1, .padding_before = 0, .padding_after = 0};
  use(tg::unfold(x, window, 0), tg::conv<Column>(x, tg::broadcast<Tap, Column>(v), window),
      tg::max_pool(x, window), tg::avg_pool(x, window));
  use(tg::scan<Row>(x, v, [](Vector a, Vector b) { return std::pair(a + b, b); }, tg::Direction::backward));
  use(tg::gru<Row>(unit, x, tg::full<f32, Flat>(x, 0)), unit.weight_ih, unit.bias_ih, unit.bias_hh);
  use(Value<f32, tg::Previous<Flat>, tg::GruGate, Flat>(unit.weight_hh));
  use(tg::batch_norm(x, norm, 1e-5, 0.1), norm.weight, norm.bias, norm.running_var, tg::if_training(x, x),
      tg::is_eager(x));
  tg::assign(norm.running_mean, v);
  use(tg::grad(tg::sum(x), std::tuple(x, v)), tg::grad(x, norm, x), tg::stop_gradient(x),
      tg::chunked<Row>(x, 8, [&] { return x; }));
}

void annotations(Matrix x) {
  using Rows = tg::Shard<Row>;
  tg::strict_sharding(x);
  use(tg::reshard<tg::SubMesh<Line, X, 0>, tg::Replicate>(x),
      tg::reshard_if<Line, Rows>(tg::Setting{"on", 1}, x));
  const Value<f32, tg::LocalOf<Row>, Column> local = tg::dtensor_to_local<Line, Rows>(x);
  use(tg::dtensor_from_local<Line, Rows>(local),
      tg::dist_reshape<Value<f32, Flat>, Line, tg::Shard<Flat>>(x));
  use(tg::moe_global_mesh_tensor<X, Row, Flat>(tg::moe_sub_mesh_tensors<X, Row, Flat>(x)));
  use(tg::moe_global_mesh_tensor<Matrix, Line, X, tg::Replicate>(
      tg::moe_sub_mesh_tensors<Line, X, Matrix, Matrix>(x)));
  use(tg::Partial<tg::Mean>{}, tg::Partial<tg::Max>{}, tg::Partial<tg::Min>{}, tg::Partial<tg::Product>{},
      tg::Partial<tg::Any>{}, tg::Partial<tg::All>{});
}

constexpr Matrix model(Net w, Matrix x) {
  return tg::label<"y">(tg::repeat(w.layers, x * w.gain, [](Vector layer, Matrix h) { return h + layer; }));
}
constexpr Value<f32> loss(Net w, Matrix x) {
  return tg::sum(model(w, tg::shard_tensor<Line, tg::Shard<Row>>(x)));
}

void graphs() {
  using Graph = tg::Compiled<loss>;
  using Summed = tg::DistAttr<Line, tg::Partial<tg::Sum>>;
  static_assert(std::same_as<Graph::result_dist, Summed> &&
                std::same_as<Graph::result::tensor, tg::TensorType<f32>>);
  use(Graph::size, Graph::node<0>::op, Graph::op_dist<0>{}, Graph::nodes(), Graph::text(),
      Graph::annotated_text(), tg::Training<loss>::count("update"));
  use(tg::Node<"sum", tg::TensorType<f32>, Summed>{}, tg::OpDistAttr<Summed>{});
  const tg::Collective one = Graph::collectives({tg::size<Row>(8), tg::size<tg::Along<X>>(2)})[0];
  use(one.kind, one.axis, one.of, one.bytes, one.node, one.backward, one.in_repeat);

  const tg::Distribution lies = tg::distribution<Graph::result::tensor, Graph::result::dist>;
  const auto [sizes, offsets] = lies.local({}, {2}, {0});
  use(lies.placements()[0].shard, lies.axes_of(0), lies.dims_mapping(), lies.partial_status());
  use(tg::Distribution(1, {tg::Placement{.partial = tg::Reduction::sum}}) ==
      tg::Distribution::from_dims_mapping({0}, {tg::Reduction::none}));

  using Flow = tg::Flow<tg::Compiled<model>>;
  const tg::NodeDim dim = Flow::dim<Row>(Flow::node("y"));
  use(dim.node, dim.position, Flow::name(dim), Flow::sources(dim), Flow::compute_trace(dim),
      Flow::comes_from(dim, dim));
  use(Flow::computed_between(dim, 0), Flow::corresponding(dim, 0), Flow::reaches_twice(dim, 0));
  const tg::ChunkRegion region = Flow::region<Row>(Flow::input(0), {Flow::result()}, 2, {});
  const tg::ChunkedNode& node = region[0];
  use(region.legal(), region.obstacle == tg::Obstacle::overlap, region.obstacle_at, region.nodes,
      region.sliced, region.whole, region.hoisted, region.outputs);
  use(node.node, node.position, node.accumulates, node.fixed, node.sizes, node.last_sizes);
}

struct Rule {
  double lr = 1;
  static constexpr auto state = tg::state_names("mean");
  template <class T>
  [[nodiscard]] auto at_step(Index /*step*/, bool /*decay*/) const {
    return [](auto& weight, auto g, auto* mean) {
      weight -= tg::math::where(g > *mean, tg::math::min(tg::math::sqrt(g), tg::math::exp(g)),
                                tg::math::max(tg::math::log(g), tg::math::tanh(g))) *
                tg::math::abs(tg::math::sign(g));
    };
  }
};
static_assert(tg::UpdateRule<Rule> && tg::LayerwiseRule<tg::Lamb>);

void optimizers(std::vector<f32>& values) {
  use(tg::Sgd{.lr = 1, .weight_decay = 0},
      tg::Momentum{.lr = 1, .momentum = 0, .weight_decay = 0, .nesterov = true});
  use(tg::Adam{.lr = 1, .beta1 = 0, .beta2 = 0, .eps = 1, .weight_decay = 0}, tg::AdamW{1, 0, 0, 1, 0},
      tg::AmsGrad{1, 0, 0, 1, 0}, tg::Lamb{1, 0, 0, 1, 0});
  use(tg::RmsProp{.lr = 1, .alpha = 0, .eps = 1, .weight_decay = 0},
      tg::Adagrad{.lr = 1, .lr_decay = 0, .eps = 1, .weight_decay = 0});
  tg::StandaloneOptimizer alone(
      tg::Optimizer(Rule{}).with({"0"}, tg::Lion{.lr = 1, .beta1 = 0, .beta2 = 0, .weight_decay = 0}),
      tg::StandaloneOptions{.clip = 1, .no_decay = {}, .check_finite = true, .threads = 1});
  alone.optimizer().scale_rates(tg::warmup_schedule(1, 2) * tg::cosine_schedule(1, 2, 3));
  alone.optimizer().rule<tg::Lion>(1).beta1 = 0;
  const tg::UpdateResult result = alone.step(values, values);
  use(result.grad_norm, result.skipped);
}

struct Pool : tg::ThreadPool {
  [[nodiscard]] int threads() const override { return 1; }
  void run(int /*count*/, Job job, void* context) override { job(context, 0); }
};

void running(tg::Communicator& ranks, Pool& pool, const std::shared_ptr<tg::Accelerator>& gpu, Data& x,
             tg::StopToken stop) {
  tg::Sizes sizes = {tg::size<Row>(8), tg::Size{"flat", 2}};
  sizes.add(tg::size<Tap>(sizes.find("row")));
  const tg::Options options{.sizes = sizes,
                            .budget = tg::Budget("1MiB"),
                            .mesh = tg::MeshShape("x=2").with_ranks("x", {1, 0}),
                            .communicator = &ranks,
                            .accelerator = gpu,
                            .threads = 1,
                            .pool = &pool,
                            .memory = std::pmr::new_delete_resource(),
                            .fuse_kernels = true,
                            .settings = {{"rate", 0}},
                            .dtype = tg::DType::f16,
                            .zero = 1,
                            .zero_axis = "x",
                            .clip = 1,
                            .no_decay = {"gain"},
                            .frozen = {"layers"},
                            .fuse_optimizer = true,
                            .seed = 1};
  use(tg::Budget::bytes(1), tg::Budget::percent(1).limit(100), options.mesh.ranks(), options.mesh.axes(),
      gpu->name(), stop.stop_requested());
  tg::run_ranks(2, [](tg::Communicator& each) { use(each.rank(), each.size(), each.any(true)); });

  tg::Weights<Net> weights = tg::weights_for<loss>(options);
  weights.randomize(1, 1);
  const tg::ParameterView<f32> layer = weights.at("layers")[0];
  use(tg::Weights<Net>(sizes, tg::DType::bf16).names(), layer.sizes(), layer.count(), layer.local_sizes(),
      layer.values(), layer.gathered(ranks));
  layer.assign({1, 2, 3, 4});
  layer.fill(1);
  layer.randomize(1, 1);
  layer.load([](Index /*first*/, std::span<f32> /*run*/) {});

  tg::Program<model> program = tg::bind<model>(weights, options);
  const tg::TensorView<const f32, Row, Column> y = program({x.sizes(), x.values()}, stop);
  std::cout << Data(y) << y(0, 0) << x(0, 0) << x.view() << Data({1, 4}, {1, 2, 3, 4}) << program.text()
            << program.explain();
  program.reset_state();
  tg::Trainer<loss> trainer = tg::bind<loss>(weights, tg::AdamW{}, options);
  trainer.start_profile();
  const tg::StepResult step = trainer.step(x, trainer.accumulate(x, 2, stop), stop);
  use(step.loss, step.grad_norm, step.skipped, trainer.step(x, stop), trainer.optimizer(),
      trainer.master("gain"), trainer.loss_scale());
  const tg::Plan plan = tg::plan_for<loss>(tg::Sgd{}, options);
  use(plan.activation_bytes, plan.unchunked_activation_bytes, plan.state_bytes, plan.extra_work,
      plan.collectives, plan.summary, tg::plan_for<model>(options), program.plan());
  const tg::Profile profile = trainer.stop_profile();
  const auto& [node, rank, lane, start, seconds] = profile.events[0];
  use(profile.summary, profile.kernels[0].op, profile.kernels[0].result, profile.kernels[0].source,
      tg::trace_json(profile), tg::to_dot(program), tg::memory_svg(trainer));

  tg::save_checkpoint("run", trainer, tg::Notes{{"a", "b"}});
  use(tg::load_checkpoint("run", trainer), tg::checkpoint_notes("run"));
  tg::save_weights(weights, "file");
  tg::save_weights(weights, "file", ranks);
  tg::load_weights(weights, tg::SafetensorsFile(std::as_bytes(x.values())));
  tg::map_weights(weights, "path");
}

void files(std::span<f32> values, DLManagedTensor* foreign) {
  const tg::SafetensorsFile file(tg::SafetensorsFile::path_in("folder"));
  use(file.names(), file.contains("x"), file.shape("x"), file.dtype("x"), file.metadata());
  file.read<f32>("x", values, 0);
  tg::SafetensorsWriter writer;
  writer.add<f32>("x", {4}, values);
  writer.add_lazily<tg::bf16>("y", {0}, [] { return std::vector<tg::bf16>(); });
  writer.save("file", {{"a", "b"}});
  const tg::SharedView<f32, Row> shared = tg::from_dlpack<f32, Row>(foreign);
  use(tg::to_dlpack(shared), tg::to_dlpack(tg::from_dlpack<const f32, Row>(foreign->dl_tensor)),
      tg::to_dlpack(Data({1, 4})));
}

void handles(const std::vector<f32>& values, tg::StopToken stop, tg::Communicator& ranks) {
  const tg::AnyModel erased = tg::erase<model>();
  const tg::AnyLoss erased_loss = tg::erase<loss>(tg::Sgd{});
  tg::AnyWeights weights = erased.weights({});
  weights.assign(weights.names()[0], weights.values("gain"));
  weights.randomize(1, 1);
  weights.save("file");
  weights.save("file", ranks);
  weights.load("file");
  weights.load(std::as_bytes(std::span(values)));
  tg::AnyProgram program = erased.bind(weights, {}, erased.instruction_sets()[0]);
  const tg::AnyView y = program({{{1, 4}, values}}, stop)[0];
  use(weights.sizes("gain"), erased.plan({}), program.plan(), program.instruction_set(), y.dtype(), y.sizes(),
      y.values<f32>());
  tg::AnyTrainer trainer = erased_loss.bind(weights);
  use(trainer.accumulate({y}, 1, stop), trainer.step({y}, 1, stop));
  trainer.scale_rates(1);
  trainer.reset_state();
}

struct Kernel : tg::OpKernel<f32> {
  static constexpr std::string_view name = "kernel";
  static constexpr tg::Device device = tg::Device::cpu;
  static constexpr int priority = 1;
  static constexpr bool in_place = false;
  struct State {
    explicit State(tg::StateSource& source) {
      use(source.attribute("a"), source.global_size<Column>(), source.range<Column>(), source.input<f32>("x"),
          source.rank());
    }
  };
  static std::string_view refuses(const tg::KernelCall& /*call*/) { return ""; }
  static Index scratch_bytes(const tg::KernelCall& call) { return call.items() * call.workers(); }
  static void run(const tg::KernelCall& call, const State& /*state*/) {
    const tg::StridedView<const f32> x = call.input<f32>("x");
    const tg::Range range = call.range<Column>();
    use(x(0), x.data(), x.rank(), x.size(0), x.stride(0), x.range(0), x.placement("x"), range.size,
        range.offset, range.global);
    use(call.count("xs"), call.input<f32>("xs", 1), call.input<f32>(0), call.mutable_input<f32>("x"),
        call.attribute("a"));
    use(call.scratch(), call.stream(), call.rank(), call.mesh("x"), call.item(0));
    call.resize_output({1});
    call.for_each([](const tg::KernelCall& item) { item.output<f32>().for_each([](f32& y) { y = 0; }); });
    call.parallel_for(2, [](Index /*task*/, int /*worker*/) {});
  }
};

struct Own : tg::CustomOp {
  static constexpr std::string_view name = "own_op";
  using inputs = std::tuple<tg::In<"x", Column>>;
  using output = tg::Out<Column>;
  using whole = std::tuple<Column>;
  template <class T>
  using element = T;
  static constexpr tg::Linear linear = tg::Linear::first;
  static constexpr tg::OpAttributes attributes = {{"a", 1}};
  static constexpr auto kernels = boost::hana::tuple_t<Kernel>;
  static constexpr auto gradient(const tg::OpAttributes& given, auto grad, auto /*y*/, auto /*x*/) {
    return tg::call<Own>(grad, given.with("a", -given["a"]));
  }
};
using OtherDeclarations = std::tuple<tg::InOut<"x", Row>, tg::Variadic<"xs", Row>, tg::SizedByKernel<Flat>,
                                     tg::NoOutput, tg::NamedOut<"y", Row>, tg::TypedOut<tg::i64, "z", Row>>;

struct Twice {
  static constexpr std::string_view name = "twice";
  static constexpr auto apply(auto x) { return x + x; }
};

void eager_calls(Data& x, const tg::Weights<Net>& weights) {
  tg::OpObject<Own> op(tg::Device::cpu, {{"a", 2}}, {});
  op.into(x, op({{"a", 3}}, x));
  const tg::Inference shape = op.infer(tg::TensorShape<f32, Row, Column>{{1, 4}});
  use(shape.dtype, shape.sizes, shape.scratch_bytes, tg::OpObject<tg::Function<std::plus{}>>()(x, x));
  use(tg::OpObject<tg::Nonzero<Flat, Tap>>()(x), tg::OpObject<tg::Unique<Flat>>()(x),
      tg::OpObject<tg::MaskedSelect<Flat>>()(x, Tensor<bool, Row>({1})));
  op.reset_state();
  tg::Stream stream;
  stream.submit(op, x, x);
  stream.wait();

  tg::Eager eager(tg::Options{});
  const Matrix y = tg::call<tg::Pointwise<Twice>>(tg::call<Own>(model(eager(weights), eager(x)), {{"a", 2}}));
  tg::DistTensor<f32, Row, Column> held = eager.hold(y + eager.view(x.view()));
  std::cout << y << eager.read(y) << held;
  use(held.sizes(), held.local_sizes(), held.offsets(), held.local_values(), held.distribution());
  eager.reset();
  const tg::LawReport report = tg::check_laws({}, [](Matrix m) { return tg::call<Own>(m); }, x);
  use(report.checked, report.broken);
}

void tokenizing(const std::filesystem::path& folder) {
  const tg::Tokenizer tokenizer =
      tg::Tokenizer::is_in(folder) ? tg::Tokenizer(folder) : tg::Tokenizer::bytes();
  const std::vector<i64> ids =
      tokenizer.encode("a", tg::EncodeOptions{.add_special_tokens = false, .max_length = 2});
  use(tokenizer.decode(ids), tokenizer.id_of("a").has_value(), tokenizer.size(), tokenizer.is_byte_level());
  tg::TextStream stream(tokenizer);
  use(stream.add(0), stream.finish(), tg::Tokenizer::file_names.front());
}

void building(const std::string& name) {
  tg::Builder builder;
  const tg::DynDim row(name), tap("tap", 3);
  const tg::DynDims dims{row, row.alias("other")};
  const tg::DynValue x = builder.input(dims, tg::DType::f32) * builder.parameter(name, {tap});
  const tg::DynValues results{
      tg::shard_tensor(x, tg::DynMesh{"dp"}, {tg::DynPlacement(row)}),
      tg::max_pool(builder.input({row}), tg::DynWindow{tg::DynSlide{row, tap, row, 1, 1, 1, 1}})};
  const tg::Propagated placed(results);
  use(placed.axes_of(x, row), placed.axes_as_read(x, row), placed.partial_status(x), x.dtype(), x.dims());
  use(row.name(), row.size(), tg::size(row, 2), builder.model(results), builder.loss(tg::sum(x), tg::Sgd{}));
}

struct Gain {
  BOOST_HANA_DEFINE_STRUCT(Gain, (Vector, gain));
};
constexpr Value<f32> gained(Gain w, Vector x) { return tg::sum(w.gain * x); }
constexpr tg::EmbeddedTensor stored[] = {{"gain", "F16", {4}, "12345678"}};

template <class... Ts>
void is_program(const tg::StaticProgram<Ts...>& /*program*/) {}
template <class Source, class Weights, class Parameters, class... Ts>
void is_trainer(const tg::StaticTrainer<Source, Weights, Parameters, tg::Sgd, Ts...>& /*trainer*/) {}

void static_programs(const std::array<f32, 4>& x) {
  static constexpr auto flash = tg::embedded_weights<Gain, stored>();
  tg::StaticWeights<Gain, "gain"> weights(flash);
  auto program = tg::bind_static<gained, 1024>(flash);
  auto trainer = tg::bind_static<gained, tg::no_budget>(
      weights, tg::Sgd{}, tg::StaticOptions{.clip = 1, .no_decay = {"gain"}, .seed = 1});
  use(program(x)(), program.error(), decltype(program)::arena_bytes, decltype(trainer)::optimizer_bytes);
  use(trainer.accumulate(x, 2), trainer.step(x).loss, trainer.rule().lr, weights.at<"gain">()[0]);
  program.reset_state();
  is_program(program);
  is_trainer(trainer);
}

struct Wide : tg::Dim<"wide", 8> {};
struct Pair : tg::Dim<"pair", 2> {};

void everyday_ops(Matrix x, Vector v, Value<i64, Row> ids, const tg::Lstm<Column, Pair>& cell,
                  Value<f32, Tap> taps) {
  use(tg::pow(x, v), tg::pow(2, x), tg::clamp(x, 0, v), tg::softplus(x, 2, 20), tg::log_sigmoid(x),
      tg::leaky_relu(x, 0.1));
  use(tg::log1p(x), tg::expm1(x), tg::floor(x), tg::ceil(x), tg::round(x), tg::sign(x), tg::is_nan(x));
  use(ids / 2, ids % ids, x += v, x * (x > 0), tg::where(x > 0, 1, 0), tg::where<f64>(x > 0, 1, 0));
  use(tg::log_softmax<Row>(x), tg::logsumexp(x), tg::variance<Row>(x, 0), tg::prod(x), tg::any(x),
      tg::all<Row>(x));
  use(tg::argmax<Row>(x), tg::argmin<Row>(x), tg::cumsum<Row>(x), tg::sort<Row>(x, tg::Order::descending));
  use(tg::one_hot<Column, f32>(ids), tg::scatter_add<Flat>(x, ids), tg::flip<Row>(x),
      tg::slice<Column, Pair>(x, 0, 2));
  use(tg::pad<Row, Flat>(x, 1, 2, 0.5), tg::pad<Row, Flat>(x, 1, 2, tg::Padding::reflect));
  use(tg::slice_scatter<Column, Pair>(x, 0, 1, 2), tg::select_scatter<Row>(x, v, 0), tg::rand<f32, Row>(x),
      tg::randn<f64>(x));
  use(tg::conv_transpose(x, taps, tg::Window<tg::Slide<Row, Tap, Flat>>{.stride = 2}, 1));
  use(tg::interpolate<Column, Wide>(x, tg::InterpolateOptions{2, tg::Interpolation::linear, true}));
  use(tg::group_norm<Column, Pair, Row>(x, v, v, 1e-5), tg::take<tg::LstmGate>(cell.bias_ih, 0));
  use(tg::lstm<Row>(cell, x, std::tuple(tg::full<f32, Pair>(x, 0), tg::full<f32, Pair>(x, 0))));
  const auto keys = tg::rename<Row, Key>(x);
  const auto seen = tg::window_mask<Row, Key>(x, 2, 1) & tg::segment_mask<Row, Key>(ids);
  use(tg::attention<Column, Key>(x, keys, keys, seen, tg::cast<f32>(seen),
                                 tg::AttentionOptions{.scale = 1, .dropout = 0.1}));
  use(tg::attention<Column, Key>(x, keys, keys, tg::cast<f32>(seen)),
      tg::attention<Column, Key>(x, keys, keys, {.scale = 1}));
  use(tg::attention<Column, Key>(x, keys, keys, seen, {.scale = 1}),
      tg::cross_entropy<Column, tg::Reduction::none>(x, ids, v, 0.1));
  use(tg::binary_cross_entropy_with_logits(x, x, v), tg::mse_loss(x, 0), tg::huber_loss(x, x, 2),
      tg::kl_div(x, x, true));
}

constexpr auto with_gradient(Gain w, Vector x) { return std::tuple{gained(w, x), tg::grad(gained(w, x), w)}; }
constexpr auto two_gains(Gain a, Gain b, Vector x) { return std::tuple{gained(a, x) * gained(b, x), x}; }

void everyday_training(const Tensor<f32, Column>& x, tg::Weights<Gain>& a, tg::Weights<Gain>& b) {
  tg::initialize<gained>(
      a, 1, tg::InitOptions{.scheme = tg::Init::xavier_normal, .gain = 1, .embedding = 1, .sizes = {}});
  b.at("gain").randomize_uniform(1, 0.5);
  const tg::NamedResults<Gain> gradient = std::get<1>(tg::bind<with_gradient>(a)(x));
  auto fixed = tg::bind_static<with_gradient>(a);
  fixed.seed(1);
  const tg::StaticResults<Gain> fixed_gradient = std::get<1>(fixed(x));
  auto both = tg::join(a, b);
  auto trainer = tg::bind<two_gains>(both, tg::Sgd{}, {.trainable = {"1.*"}, .check_nan = true});
  auto fixed_trainer = tg::bind_static<two_gains>(both, tg::Sgd{});
  use(gradient.at("gain").values(), gradient.names(), fixed_gradient.at<"gain">(), trainer.results(),
      trainer.gradient("1.gain"));
  use(fixed_trainer.results(), fixed_trainer.gradient<"0.gain">());
}

void language_models(Matrix x, tg::Weights<Gain>& weights, const tg::Chat& chat,
                     const tg::OverBudget& refusal, tg::Communicator& ranks,
                     Value<f32, Row, Flat, Tap, Column> k, Value<i64, Row, Flat> positions) {
  use(tg::if_set({"on", 1}, x, x), tg::Options{.lora = tg::Lora{.rank = 1, .alpha = 2, .targets = {"*"}}},
      refusal.least);
  use(tg::rotary<Column, Pair>(
      positions, tg::RotaryOptions{.base = 1, .factor = 1, .context = 0, .low = 1, .high = 4})(k));
  use(tg::cached_attention<Column>(k, k, k, positions, 2), tg::penalize_repeats(x, x > 0, 2));
  use(tg::sample<Column>(x, tg::rand<f32, Row>(x),
                         tg::SampleOptions{.temperature = 1, .top_k = 1, .top_p = 1, .min_p = 0}));
  const tg::TensorMap map{
      .prefix = "", .tensors = {tg::StoredTensor{.name = "gain", .dims = {1}}}, .tied = {}, .ignored = {}};
  tg::load_weights(tg::ParameterViews(weights), "path", map);
  tg::save_weights(weights, "path", map, tg::StorageOptions{.dtype = tg::DType::bf16, .shard_bytes = 1},
                   &ranks);
  tg::run_together(&ranks, [] { tg::write_file("path", tg::read_file("path") + tg::read_lines("path")[0]); });
  const tg::Conversation talk = {tg::Message{.role = "user", .content = tg::JsonFile("path").text()}};
  const tg::Example example = chat.example(talk);
  use(chat.prompt(talk), chat.end_of_turn(), example.tokens, example.counts,
      tg::lm::read_config("folder").options(1, 1));
}

void totals(const tg::Tokenizer& tokenizer, const tg::Plan& plan) {
  use(tg::Options{.total_budget = tg::Budget::least(), .keep_gradients = true, .one_pass = true},
      tg::Optimizer(tg::AdamW8{1, 0, 0, 1, 0}), plan.total_bytes, plan.updates_early);
  const tg::Machines machines{1, 1, 1, 1, {.bandwidth = 1, .latency = 0}, tg::Machines::Link{}};
  use(tg::Options{.machines = tg::read_machines("path"), .overlap = false}, tg::machines_json(machines),
      &tg::measure_machines);
  use(plan.seconds, plan.micro_batches, plan.search, plan.mesh.is_auto(), plan.mesh.stages(),
      plan.mesh.with_stages({1}).with_micro_batches(1));
  for (const tg::Rounding& way : plan.roundings) use(way.dtype, way.weights, way.adamw8, way.least_bytes);
  tg::encode_file(tokenizer, "path", [](std::span<const i64> /*ids*/) {});
}

#ifdef TGRAPH_TESTS_HAVE_ONNX
void imports(tg::AnyTrainer& trainer, const tg::AnyView& view) {
  const tg::OnnxModel file("path");
  for (const tg::OnnxInput& input : file.inputs())
    use(input.name, input.dtype, input.sizes, input.symbols, input.is_fixed);
  use(file.outputs(), file.files(), file.unsupported(), tg::OnnxLoss::mse, tg::OnnxLoss::cross_entropy,
      tg::OnnxOptions{.outputs = {"y"}, .fixed = {{"shape", view}}});
  file.save("path", trainer);
}
#endif
