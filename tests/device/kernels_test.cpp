// The kernels on ragged shapes, against plain loops in double precision. Every buffer is as small as it may be, so that
// Oclgrind sees any access beyond it.
#include <cmath>
#include <numeric>

#include "compiled/catalog.hpp"
#include "device/helpers.hpp"

namespace device_test {
namespace {

struct Matrix {
  Matrix(size_t row_count, size_t column_count, Draws draws)
      : rows(row_count), columns(column_count), stride(td::round_up(columns, 16)), values(rows * stride) {
    for (float& x : values) x = draws.normal();
    memory = queue().copy_of(values.data(), values.size());
  }

  [[nodiscard]] ocl::DeviceView view() const { return {memory.get(), 0, stride}; }
  [[nodiscard]] float at(size_t row, size_t column) const { return values[row * stride + column]; }
  [[nodiscard]] ts::MatrixView<float> host() { return {values.data(), rows, columns, stride}; }

  void download() {
    queue().read(view(), host());
    queue().wait();
  }

  size_t rows, columns, stride;
  std::vector<float> values;
  ocl::DeviceMemory memory;
};

/// The largest difference so far. A NaN is larger than any.
struct Worst {
  void add(double got, double wanted) { value = std::isnan(got) ? INFINITY : std::max(value, std::abs(got - wanted)); }
  double value = 0;
};

template <class T>
std::vector<T> download(const ocl::DeviceMemory& memory, size_t count) {
  std::vector<T> values(count);
  queue().read(memory.get(), std::as_writable_bytes(std::span(values)));
  queue().wait();
  return values;
}

/// Packs `weights` for the device, and leaves in it what the format has made of them.
ocl::DeviceMemory upload_panels(const td::MatmulKernel& host, const ocl::PanelFormat& format, Matrix& weights) {
  const size_t depth = weights.columns, bytes = format.panel_bytes(depth);
  const td::Buffer packed(host.panel_bytes(depth));
  std::vector<std::byte> rows(16 * format.encoded_row_bytes(depth)), all(weights.rows / 16 * bytes);
  for (size_t panel = 0; panel < weights.rows / 16; ++panel) {
    host.pack(weights.host().block({16 * panel, 16 * panel + 16}, {0, depth}), packed.data());
    host.unpack_encoded(packed.data(), depth, rows.data());
    format.lay_out(rows.data(), depth, &all[panel * bytes]);
    for (size_t row = 0; row < 16; ++row) host.unpack_row(packed.data(), row, weights.host()[16 * panel + row]);
  }
  return queue().copy_of(all.data(), all.size());
}

void check_products(const td::MatmulKernel& host, size_t seed, size_t depth) {
  INFO(concat(host.encoding(), ", seed ", seed));
  Draws draws(seed);
  const size_t fold = 1 + seed % 2, outputs = draws.count(1, 40), tokens = draws.count(17, seed % 3 == 0 ? 70 : 22);
  const size_t panels = fold * td::divide_up(outputs, 16);
  // Where a rank's inputs end within a quantised group, it holds columns that it must not count.
  const Range inputs =
      host.group_columns() > 1 && seed % 3 == 1 ? Range{depth / 5, depth - depth / 7} : Range{0, depth};
  Matrix weights(16 * panels, depth, Draws(seed + 100)), bias(1, 16 * panels, Draws(seed + 200));
  const Matrix in(tokens, depth, Draws(seed + 300));
  ocl::DeviceMatrix matrix{ocl::panel_format(host.encoding()), panels, outputs, fold, {0, depth}, inputs};
  matrix.weights = upload_panels(host, *matrix.format, weights);
  matrix.bias = std::move(bias.memory);
  if (fold == 2) matrix.activation = ts::Activation::relu;

  const ocl::DeviceProducts kernels(queue(), *matrix.format);
  const ocl::DeviceMemory room = queue().allocate(tokens * ocl::DeviceProducts::operand_floats(depth) * sizeof(float));
  const auto product = [&](size_t count) {
    Matrix out(count, outputs, Draws(0));
    kernels.multiply(out.view(), kernels.prepare(matrix, in.view(), count, 1, room.get()), matrix, count);
    out.download();
    return out;
  };
  Matrix many = product(tokens), few = product(draws.count(1, 6));
  CHECK(bits_of(few.host()) == bits_of(many.host().block({0, few.rows}, {0, outputs})));

  Worst error;
  for (size_t index = 0; index < tokens * outputs; ++index) {
    const size_t token = index / outputs, output = index % outputs;
    const auto sum = [&](size_t part) {
      const size_t row = (output / 16 * fold + part) * 16 + output % 16;
      double total = bias.at(0, row);
      for (const size_t column : td::indices(inputs)) total += double{weights.at(row, column)} * in.at(token, column);
      return total;
    };
    error.add(many.at(token, output), fold == 2 ? std::max(sum(0), 0.0) * sum(1) : sum(0));
  }
  CHECK(error.value < 1e-5 * std::pow(std::sqrt(static_cast<double>(depth) + 1), static_cast<double>(fold)));
}

struct AttentionCase {
  const char* dtype;
  td::HeadShape head;
  size_t group;
  Range heads;
  size_t length, queries, window;
  size_t wave;  // In spans.
  td::PositionBias::Kind bias = td::PositionBias::Kind::none;
  float cap = 0;
  bool sinks = false;
};

void check_attention(const AttentionCase& own) {
  INFO(concat(own.dtype, ", heads of ", own.head.size, ", ", own.length, " positions"));
  const size_t size = own.head.size, value_size = own.head.value_size(), length = own.length;
  const Range kv_heads = td::Partition::kv_heads(own.heads, own.group), rows{length - own.queries, length};
  const Matrix queries(length, own.heads.last * size, Draws(1)), keys(length, kv_heads.last * size, Draws(2));
  const Matrix values(length, kv_heads.last * size, Draws(3)), sinks(1, own.heads.last, Draws(4));
  const size_t entries = own.bias == td::PositionBias::Kind::table ? 11 : 1;
  std::vector<float> biases(own.heads.size() * entries);
  for (size_t index = 0; index < biases.size(); ++index) biases[index] = 0.01F * static_cast<float>(1 + index * 7 % 13);
  const auto keys_of = [&](size_t row) { return Range{row + 1 - std::min(row + 1, own.window), row + 1}; };

  std::vector<td::PageId> pages(td::divide_up(length, td::page_positions));
  std::iota(pages.rbegin(), pages.rend(), 0);
  std::vector<std::uint32_t> words;
  ocl::TokenTableWriter writer(words, length);
  writer.add({0, length}, pages, [](size_t row) { return row; }, keys_of);
  const ocl::CacheFormat format = ocl::CacheFormat::of(own.dtype, own.dtype == std::string_view("int8"));
  const std::vector<std::uint8_t> stale(pages.size() * kv_heads.size() * format.head_bytes(own.head), 0xFF);  // NaN
  const size_t state_floats =
      rows.size() * own.heads.size() * (1 + own.wave) * ocl::DeviceAttention::state_floats(own.head);
  const ocl::DeviceMemory tables = queue().copy_of(words.data(), words.size());
  const ocl::DeviceMemory cache = queue().copy_of(stale.data(), stale.size());
  const ocl::DeviceMemory slopes = queue().copy_of(biases.data(), biases.size());
  const ocl::DeviceMemory states = queue().allocate(state_floats * sizeof(float));
  Matrix out(length, own.heads.last * value_size, Draws(5));

  const ocl::DeviceAttention kernels(queue(), format);
  const ocl::DevicePages place{cache.get(), kv_heads, own.head};
  kernels.store(place, tables.get(), writer.table, length, keys.view(), values.view());
  kernels.attend(place, tables.get(), writer.table,
                 {out.view(), queries.view(), rows, own.heads, own.group, 0.3F, own.cap, own.bias, slopes.get(),
                  entries, own.sinks ? sinks.memory.get() : nullptr, states.get(), state_floats});
  out.download();

  const auto stored = [&](float x) -> double {
    if (format.encoding == "F32" || format.quantized()) return x;
    return format.encoding == "F16" ? static_cast<float>(ts::Float16(x)) : static_cast<float>(ts::BFloat16(x));
  };
  Worst error;
  for (size_t index = 0; index < rows.size() * own.heads.size(); ++index) {
    const size_t row = rows.first + index / own.heads.size(), local = index % own.heads.size();
    const size_t head = own.heads.first + local, first = head / own.group * size;
    std::vector<double> sums(value_size);
    double total = own.sinks ? std::exp(sinks.at(0, head)) : 0;
    for (const size_t key : td::indices(keys_of(row))) {
      double score = 0;
      for (size_t at = 0; at < size; ++at)
        score += 0.3 * queries.at(row, head * size + at) * stored(keys.at(key, first + at));
      if (own.cap > 0) score = own.cap * std::tanh(score / own.cap);
      if (own.bias == td::PositionBias::Kind::linear) score -= biases[local] * static_cast<double>(row - key);
      if (entries > 1) score += biases[local * entries + 5 - std::min<size_t>(row - key, 5)];
      total += std::exp(score);
      for (size_t at = 0; at < value_size; ++at)
        sums[at] += std::exp(score) * stored((own.head.latent > 0 ? keys : values).at(key, first + at));
    }
    for (size_t at = 0; at < value_size; ++at) error.add(out.at(row, head * value_size + at), sums[at] / total);
  }
  CHECK(error.value < (format.quantized() ? 0.06 : 2e-5));  // A byte's step is about 0.02, and a score has many.
}

}  // namespace

TEST_SUITE("kernels" * doctest::skip()) {
  TEST_CASE("products match plain sums, with the same bits for few tokens and for many") {
    if (!has_device()) return;
    size_t seed = 0;
    const td::Kernels& int4 = compiled::kernels("int4");
    for (const td::MatmulKernel* host :
         {&compiled::kernels("f32").linear, &compiled::kernels("bf16").linear, &compiled::kernels("f16").linear,
          &compiled::kernels("int8").linear, &int4.vocabulary, &int4.linear}) {
      for (const size_t depth : {Draws(seed).count(1, 63), size_t{128}, Draws(seed).count(65, 200)})
        check_products(*host, seed++, depth);
    }
    check_products(int4.linear, 2, 1100);  // A slice has more than one block.
  }

  TEST_CASE("attention matches a plain softmax, over pages, spans and waves") {
    if (!has_device()) return;
    using enum td::PositionBias::Kind;
    check_attention({"f32", {5}, 3, {1, 5}, 11, 11, 1000, 1, table});
    check_attention({"bf16", {70}, 1, {0, 1}, 65, 3, 1000, 1, none, 0, true});
    check_attention({"f16", {3}, 2, {0, 2}, 530, 1, 1000, 2, linear});
    check_attention({"f32", {2}, 1, {1, 2}, 520, 10, 258, 1, none, 2});
    check_attention({"int8", {131}, 2, {0, 2}, 66, 5, 1000, 1});
    check_attention({"int8", {64, 50}, 1, {0, 1}, 5, 5, 1000, 1});
    check_attention({"f16", {9, 6}, 11, {0, 11}, 70, 2, 1000, 3});
  }

  TEST_CASE("norms and rotations work in place, on heads wider and narrower than a work-group") {
    if (!has_device()) return;
    const ocl::DeviceRows kernels(queue());
    for (const size_t size : {size_t{6}, size_t{300}}) {
      const size_t pairs = size / 2 - 1;
      const Matrix before(2, 2 * size, Draws(size)), gain(1, size, Draws(1)), angles(2, 2 * pairs, Draws(2));
      Matrix normed(2, 2 * size, Draws(size)), rotated(2, 2 * size, Draws(size));
      const ocl::DeviceView heads = normed.view().in_heads_of(size), others = rotated.view().in_heads_of(size);
      kernels.normalize(heads, heads, {2, size, 2}, {gain.memory.get(), nullptr, 1e-5F, true});
      kernels.rotate(others, others, {2, size, 2}, angles.view(), pairs, true);
      normed.download();
      rotated.download();
      Worst error;
      for (size_t index = 0; index < 4; ++index) {
        const size_t row = index / 2, first = index % 2 * size;
        const auto x = [&](size_t at) -> double { return before.at(row, first + at); };
        double mean = 0, variance = 0;
        for (size_t at = 0; at < size; ++at) mean += x(at) / static_cast<double>(size);
        for (size_t at = 0; at < size; ++at) variance += std::pow(x(at) - mean, 2) / static_cast<double>(size);
        for (size_t at = 0; at < size; ++at)
          error.add(normed.at(row, first + at), (x(at) - mean) / std::sqrt(variance + 1e-5) * gain.at(0, at));
        for (size_t pair = 0; pair < pairs; ++pair) {
          const double cosine = angles.at(row, pair), sine = angles.at(row, pairs + pair);
          error.add(rotated.at(row, first + pair), x(2 * pair) * cosine - x(2 * pair + 1) * sine);
          error.add(rotated.at(row, first + pairs + pair), x(2 * pair + 1) * cosine + x(2 * pair) * sine);
        }
        error.add(rotated.at(row, first + size - 1), x(size - 1));
      }
      CHECK(error.value < 1e-5);
    }
  }

  TEST_CASE("more experts than work-items are chosen by their scores and sorted, even among ties and NaNs") {
    if (!has_device()) return;
    constexpr size_t count = 270, chosen = 3, tokens = 3;
    Matrix logits(tokens, count, Draws(7));
    std::ranges::fill(logits.host()[1], 1.0F);
    std::ranges::fill(logits.host()[2], NAN);
    queue().write(logits.view(), logits.host());
    const ocl::DeviceRoutes routes(tokens * chosen, count, [](size_t words) { return queue().allocate(4 * words); });
    const ocl::TileList list =
        ocl::DeviceRouting(queue()).route(routes, {{}, tokens, count, chosen, logits.view()}, {1, count});

    std::vector<std::uint32_t> wanted(count);
    std::iota(wanted.begin(), wanted.end(), 0);
    std::ranges::sort(wanted, std::greater(), [&](size_t expert) { return logits.at(0, expert); });
    wanted.resize(chosen);
    wanted.insert(wanted.end(), {0, 1, 2, 0, 1, 2});
    REQUIRE(download<std::uint32_t>(routes.experts, tokens * chosen) == wanted);
    double total = 0;
    for (size_t place = 0; place < chosen; ++place) total += std::exp(logits.at(0, wanted[place]));
    CHECK(download<float>(routes.weights, 1)[0] == doctest::Approx(std::exp(logits.at(0, wanted[0])) / total));

    const auto rows = download<std::uint32_t>(routes.sorted_rows, wanted.size());
    const auto tiles = download<std::uint32_t>(routes.tiles, 3 * list.count);
    for (size_t route = 0; route < wanted.size(); ++route) {
      size_t holders = 0;
      for (size_t at = 0; at < tiles.size(); at += 3) {
        if (!Range{tiles[at + 1], tiles[at + 1] + tiles[at + 2]}.contains(rows[route])) continue;
        ++holders;
        CHECK(tiles[at] + 1 == wanted[route]);
      }
      CHECK(holders == (wanted[route] > 0 ? 1 : 0));
    }
  }

  TEST_CASE("whole models run, with every kind of step") {
    if (!has_device()) return;
    // Few rows, since an emulator runs this too.
    for (const char* name : {"deepseek-v3", "gpt-oss", "llama4", "t5"}) {
      CAPTURE(name);
      const support::Sample& model = sample(name);
      ts::Engine engine = open(name, on_device({.ranks = 1, .chunk = 2, .cache_bytes = 1U << 20U}));
      ts::Sequence sequence = engine.new_sequence(model.source);
      CHECK(model.errors(engine.forward(sequence, std::span(model.ids).first(2), Rows::all)).back() <
            support::f32_error);
    }
  }
}

// Oclgrind must find both of these faults, or its silence on the others would mean nothing.
TEST_CASE("faulty kernel" * doctest::test_suite("faults") * doctest::skip()) {
  const ocl::DeviceKernel kernel = queue().kernel(
      ocl::program_source("KERNEL(2) faulty(global uint* out) { out[0] = ITEM; out[1 + ITEM] = 1; }", {}), "faulty");
  const ocl::DeviceMemory out = queue().allocate(2 * sizeof(std::uint32_t));
  queue().launch(kernel, {1, 1, 1}, out);
  CHECK(download<std::uint32_t>(out, 2)[1] == 1);
}

}  // namespace device_test
