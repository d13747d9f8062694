// The kernels of one dtype and instruction set, with their types erased. Everything above this folder is written
// against these interfaces, so it is compiled once, whatever the dtypes and families of a program.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory_resource>
#include <span>
#include <string_view>

#include "tensorshard/core/cpu.hpp"
#include "tensorshard/core/matrix_view.hpp"
#include "tensorshard/core/memory.hpp"
#include "tensorshard/core/scalar.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET {

enum class Activation : std::uint8_t { identity, relu, silu, gelu_tanh, gelu_erf, relu_squared, sigmoid, tanh };

/// gpt-oss's form of a gated SiLU: g sigmoid(sharpness g) (u + 1), for a gate g of at most `limit`, and u within it.
struct GateClamp {
  float limit = 0;  ///< 0 for the plain form.
  float sharpness = 1;
};

namespace detail {

/// A weight matrix is stored as panels of this many rows, interleaved so that each vector lane owns one row.
inline constexpr size_t panel_rows = 16;
/// The positions in one page of the key-value cache.
inline constexpr size_t page_positions = 64;
/// The softmax starts afresh at every multiple of this many keys, so its bits do not depend on who computes a span.
inline constexpr size_t span_positions = 256;
/// The most queries in one `AttentionTask`, but see `HeadShape::queries`.
inline constexpr size_t task_queries = 24;

/// Rows of activations in the form that a `MatmulKernel` multiplies.
struct Operands {
  const std::byte* data = nullptr;
  size_t pitch = 0;
  size_t count = 0;
  const std::uint32_t* picks = nullptr;  ///< If set, the `count` rows to take.

  const std::byte* operator[](size_t row) const { return data + pitch * (picks != nullptr ? picks[row] : row); }
};

/// A few columns of a quantised matrix that are kept in float16 too, for the inputs that dwarf all others.
inline constexpr size_t outlier_columns = 8;

struct Outliers {
  const Float16* weights = nullptr;  ///< [panels, outlier_columns, panel_rows]
  const float* inputs = nullptr;     ///< [tokens, outlier_columns]; the operands have zeros in their place.
};

/// What an adapter changes in a product, for one token. It adds `up` times `inputs` to the sums, before their scale.
struct Adaptation {
  size_t rank = 0;
  const float* up = nullptr;      ///< [panels, rank, panel_rows]
  const float* inputs = nullptr;  ///< [rank]; if the product is gated, those of gate and then those of up.
  const float* scale = nullptr;   ///< These two take the place of the product's.
  const float* bias = nullptr;
};

/// out[token][row] = activation(scale[row] * dot(weights[row], inputs[token]) + bias[row]), in whole panels.
struct Product {
  const std::byte* weights = nullptr;
  size_t depth = 0;
  Operands inputs{};
  MatrixView<float> out{};
  const float* scale = nullptr;
  const float* bias = nullptr;
  Activation activation = Activation::identity;
  bool gated = false;  ///< Panels alternate between gate and up, and a pair gives activation(gate) * up.
  Outliers outliers{};
  size_t first_panel = 0;                   ///< The one that `weights` points at.
  bool one_stream = prefers_one_stream();   ///< A few tokens read one panel at a time. The bits are the same.
  std::byte* scratch = nullptr;             ///< The thread's own. Without it, many tokens may take longer.
  const Adaptation* adaptations = nullptr;  ///< If set, one for each token.
  GateClamp clamp{};
};

/// Holds what a lossless format cannot fit into its panels, for as long as they are used.
class Spill {
 public:
  /// Returns a copy that starts a cache line.
  const std::byte* keep(std::span<const std::byte> bytes) {
    size_ += bytes.size();
    auto* copy = static_cast<std::byte*>(memory_.allocate(bytes.size(), cache_line_bytes));
    std::ranges::copy(bytes, copy);
    return copy;
  }
  [[nodiscard]] size_t size() const { return size_; }

 private:
  std::pmr::monotonic_buffer_resource memory_;
  size_t size_ = 0;
};

/// Where a panel is packed. Only a `coded` kernel needs the spill.
struct PanelPlace {
  PanelPlace(std::byte* panel, Spill* overflow = nullptr) : bytes(panel), spill(overflow) {}
  operator std::byte*() const { return bytes; }

  std::byte* bytes;
  Spill* spill;
};

enum class UnitState : std::uint8_t { absent, off, refused, wrong, on };

/// What became of the CPU's matrix unit.
struct UnitStatus {
  std::string_view name{};
  UnitState state = UnitState::absent;

  [[nodiscard]] const char* state_name() const {
    return std::array{"absent", "off", "refused", "wrong", "on"}[static_cast<size_t>(state)];
  }
};

class MatmulKernel {
 public:
  /// A matrix may be cut between columns only at multiples of this without changing its values.
  [[nodiscard]] virtual size_t group_columns() const = 0;
  [[nodiscard]] virtual size_t panel_bytes(size_t depth) const = 0;
  [[nodiscard]] virtual size_t operand_bytes(size_t depth) const = 0;

  /// `rows` is [panel_rows, depth].
  virtual void pack(MatrixView<const float> rows, PanelPlace panel) const = 0;
  virtual void unpack_row(const std::byte* panel, size_t row, std::span<float> out) const = 0;

  /// The name of the form in which files hold these weights, which is the same for every instruction set.
  [[nodiscard]] virtual std::string_view encoding() const = 0;
  /// Between a panel and its `panel_rows` encoded rows, one after the other. No value changes.
  virtual void pack_encoded(const std::byte* rows, size_t depth, PanelPlace panel) const = 0;
  virtual void unpack_encoded(const std::byte* panel, size_t depth, std::byte* rows) const = 0;

  /// Makes an operand of `row`. Elements outside `valid` count as zero, and are not read.
  virtual void prepare(std::span<const float> row, Range valid, std::byte* operand) const = 0;
  virtual void multiply(const Product& product, Range panels) const = 0;
  /// Tests the CPU's matrix unit, and from then on gives it the products of many tokens. No bit changes.
  virtual UnitStatus start_unit(bool wanted) const = 0;

  /// What a thread's `Product::scratch` must hold.
  [[nodiscard]] virtual size_t scratch_bytes(size_t depth) const = 0;
  /// The kernel that holds the same weights in fewer bytes and gives the same bits, or else this one.
  [[nodiscard]] virtual const MatmulKernel& coded() const = 0;

 protected:
  ~MatmulKernel() = default;
};

/// What one head adds to its scores for the position of a key.
struct PositionBias {
  enum class Kind : std::uint8_t {
    none,
    linear,       ///< slope * (key - query)
    linear_bf16,  ///< scale * bf16(slope * key)
    table,        ///< table[key - query], centred, and constant beyond its ends
  };
  Kind kind = Kind::none;
  float slope = 0;
  std::span<const float> table{};

  /// The place in `table`.
  [[nodiscard]] size_t entry(size_t key, size_t query) const {
    const size_t reach = table.size() / 2;
    return std::clamp(key + reach, query, query + 2 * reach) - query;
  }
};

struct Query {
  const float* vector = nullptr;
  size_t position = 0;
  Range keys;  ///< The positions that it sees.
  const PositionBias* bias = nullptr;
};

using PageId = std::uint32_t;

/// The cached keys and values of one head of one sequence.
struct HeadCache {
  std::byte* start = nullptr;  ///< The head's place in page 0 of the pool.
  size_t page_bytes = 0;
  const PageId* pages = nullptr;  ///< The sequence's pages, in order.

  [[nodiscard]] std::byte* page_of(size_t position) const {
    return start + pages[position / page_positions] * page_bytes;
  }
};

/// The sizes of a head of keys and values.
struct HeadShape {
  constexpr HeadShape(size_t key_size = 0, size_t latent_size = 0) : size(key_size), latent(latent_size) {}

  [[nodiscard]] constexpr size_t value_size() const { return latent > 0 ? latent : size; }
  /// The most in one task. A head as large as a latent has twice as many, to share the work of making its values.
  [[nodiscard]] constexpr size_t queries() const { return size > 512 ? 2 * task_queries : task_queries; }

  size_t size;
  size_t latent;  ///< If not 0, the first so many features of a key are its value.
};

/// Queries that share their keys and values.
struct AttentionTask {
  std::span<const Query> queries;
  HeadCache cache;
  HeadShape head;
  float scale = 1;
  float soft_cap = 0;  ///< If not 0, a scaled score x becomes soft_cap * tanh(x / soft_cap).
};

/// A softmax over some of a query's keys: a row of `softmax_state_floats(value_size)`, which holds the largest score,
/// the sum of the weights, and from `softmax_state_values` on the weighted sum of the values.
inline constexpr size_t softmax_state_values = panel_rows;
constexpr size_t softmax_state_floats(size_t value_size) {
  return softmax_state_values + round_up(value_size, panel_rows);
}

class AttentionKernel {
 public:
  /// The bytes that one head takes in a page.
  [[nodiscard]] virtual size_t head_bytes(HeadShape head) const = 0;
  [[nodiscard]] virtual size_t scratch_bytes(HeadShape head) const = 0;

  /// `newest` says that the next position is not being stored along with this one, perhaps by another thread. A latent
  /// head has an empty `value`.
  virtual void store(const HeadCache& cache, size_t position, std::span<const float> key, std::span<const float> value,
                     bool newest) const = 0;
  /// Writes each query's softmax state over `spans`, merging them left to right.
  virtual void attend(const AttentionTask& task, Range spans, float* states, std::byte* scratch) const = 0;
  virtual void merge(float* state, const float* later, size_t value_size) const = 0;
  /// `sink`, if set, is the score of one more key, whose value is zero.
  virtual void finish(const float* state, const float* sink, std::span<float> out) const = 0;

 protected:
  ~AttentionKernel() = default;
};

struct NormWeights {
  const float* gain = nullptr;  ///< Either may be null.
  const float* bias = nullptr;
  float epsilon = 0;
  bool centred = false;  ///< LayerNorm rather than RMSNorm.
};

/// Operations on single float32 rows. Outputs may be inputs.
class RowKernel {
 public:
  virtual void normalize(std::span<const float> row, const NormWeights& norm, float* out) const = 0;
  /// row += factor * addend
  virtual void add(std::span<float> row, const float* addend, float factor) const = 0;
  virtual void scale(std::span<float> row, float factor) const = 0;
  virtual void multiply(std::span<float> row, const float* factors) const = 0;
  virtual void activate(std::span<float> row, Activation activation) const = 0;
  /// row = cap * tanh(row / cap)
  virtual void soft_cap(std::span<float> row, float cap) const = 0;
  [[nodiscard]] virtual float dot(std::span<const float> a, const float* b) const = 0;
  /// out[i][j] = dot(a[i], b[j]), with the same bits. For a few rows of `b`, which are not worth packing.
  virtual void dots(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out) const = 0;
  /// Rotates the pairs (i, i + n) of a head, for i below n = cosines.size().
  virtual void rotate(float* head, std::span<const float> cosines, const float* sines) const = 0;
  /// `scores` are those of the query at `position` for `keys`, and `scale` is the factor that they have had.
  virtual void add_position_bias(const PositionBias& bias, size_t position, float scale, Range keys,
                                 float* scores) const = 0;
  [[nodiscard]] virtual float log_sum_exp(std::span<const float> row) const = 0;
  [[nodiscard]] virtual bool all_finite(std::span<const float> row) const = 0;

 protected:
  ~RowKernel() = default;
};

template <class Kernel>
inline constexpr Kernel kernel_instance{};

struct PackedLayout;
class PackedTiles;
class RecurrenceKernel;

struct Kernels {
  std::string_view dtype;
  const MatmulKernel& linear;
  const MatmulKernel& vocabulary;  ///< For the embedding and the head, and for sensitive matrices.
  const AttentionKernel& attention;
  const RowKernel& rows;
  bool native;              ///< The CPU multiplies in this dtype, rather than widening it first.
  std::string_view faster;  ///< If it does not, the nearest dtype that it does multiply in.
  std::string_view instruction_set;
  std::span<const MatmulKernel* const> encodings{};  ///< Those in which a matrix of this dtype may be stored.
  /// Set for the dtype that keeps what another program has quantised.
  const PackedTiles& (*packed_tiles)(const PackedLayout&) = nullptr;
  const RecurrenceKernel* recurrences = nullptr;

  /// Null unless it is one of `encodings`.
  [[nodiscard]] const MatmulKernel* for_encoding(std::string_view name) const {
    const auto found = std::ranges::find(encodings, name, &MatmulKernel::encoding);
    return found == encodings.end() ? nullptr : *found;
  }
};

}  // namespace detail
}}  // namespace tensorshard::TENSORSHARD_TARGET
