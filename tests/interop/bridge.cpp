// A library through which `scripts/check-interop` passes tensors from Python to tgraph and back.
#include <tgraph/bind/program.hpp>
#include <tgraph/io/dlpack.hpp>
#include <tgraph/io/safetensors.hpp>

namespace {

namespace tg = tgraph;
using tg::f32;
struct Row : tg::Dim<"row"> {};
struct Column : tg::Dim<"column"> {};

constexpr tg::Value<f32, Row> row_sums(tg::Value<f32, Row, Column> x) { return tg::sum<Column>(x); }

std::string last_error;

auto reporting(const auto& work) -> decltype(work()) try { return work(); } catch (const tg::Error& error) {
  last_error = error.what();
  return {};
}

}  // namespace

extern "C" {

const char* error() { return last_error.c_str(); }

DLManagedTensorVersioned* shared(DLManagedTensorVersioned* given) {
  return reporting([&] { return tg::to_dlpack(tg::from_dlpack<f32, Row, Column>(given)); });
}

DLManagedTensorVersioned* summed(DLManagedTensor* given) {
  return reporting([&] {
    const auto x = tg::from_dlpack<const f32, Row, Column>(given);
    auto program =
        tg::bind<row_sums>({.sizes = {tg::size<Row>(x.sizes()[0]), tg::size<Column>(x.sizes()[1])}});
    return tg::to_dlpack(tg::Tensor<f32, Row>(program(x)));
  });
}

/// Writes each tensor of `from` in every floating type, with that type after its name.
bool converted(const char* from, const char* to) {
  return reporting([&] {
    const tg::SafetensorsFile file(from);
    tg::SafetensorsWriter writer;
    for (const std::string& name : file.names()) {
      const auto add = [&]<class T>(T /*type*/, const char* suffix) {
        std::vector<T> values(static_cast<std::size_t>(*tg::detail::element_count(file.shape(name))));
        file.read<T>(name, values);
        writer.add<T>(name + suffix, file.shape(name), values);
      };
      add(tg::f16{}, ":float16");
      add(tg::bf16{}, ":bfloat16");
      add(f32{}, ":float32");
      add(tg::f64{}, ":float64");
    }
    writer.save(to, file.metadata());
    return true;
  });
}
}
