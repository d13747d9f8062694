// Products with a weight matrix: one kernel for a few tokens, which memory bounds, and a tiled one for many.
//
// Both add in the same order. The blocks of a row are dealt in turn to 16 slices; a slice is one chain of fused
// multiplications, and the slices are added from first to last. Activations stay float32.
#pragma once

#include <string>
#include <string_view>

#include "tensorshard/device/kernels/panels.hpp"
#include "tensorshard/device/kernels/rows.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

inline constexpr std::string_view products_source = R"(
#define SLICES (LARGE_GROUP / PANEL)
#define QUARTER (BLOCK / 4)

// 16 weights of a row. In a quantised block, weight 4w + b of quarter q is that of column 16b + 4q + w.
float16 quarter_of(global const uchar* block, uint row, uint quarter) {
  global const uchar* own = block + (quarter * PANEL + row) * QUARTER_BYTES;
#if defined(F32)
  return *(global const float16*)own;
#elif defined(BF16)
  return as_float16(convert_uint16(*(global const ushort16*)own) << 16);
#elif defined(F16)
  return vloada_half16(0, (global const half*)own);
#else
  global const half* grid = (global const half*)(block + 4 * PANEL * QUARTER_BYTES);
#if defined(Q8)
  const uint4 codes = *(global const uint4*)own;
  const float scale = vload_half(row, grid), offset = -128 * scale;
#else
#if defined(Q6)
  const uint3 words = vload3(0, (global const uint*)own);
  const uint4 top = ((uint4)(words.z) >> (uint4)(0, 2, 4, 6) & 0x03030303u) << 4;
#else
  const uint2 words = *(global const uint2*)own;
  const uint4 top = 0;
#endif
  const uint4 codes = (words.xxyy >> (uint4)(0, 4, 0, 4) & 0x0F0F0F0Fu) | top;
  const float scale = vload_half(2 * row, grid), offset = vload_half(2 * row + 1, grid);
#endif
  return fma(convert_float16(as_uchar16(codes)), (float16)(scale), (float16)(offset));
#endif
}

DEFINE_ROTATION(float)

// Copies the inputs that count, in whole blocks, rotated and ordered as the weights are. Outliers go behind them.
KERNEL(BLOCK) prepare(VIEW(operands), VIEW(in), uint2 valid, global const uint* picks, uint first_pick,
                      global const float* factors, global const uint* outlier_features) {
  const uint column = get_global_id(0), row = GROUP(1), head = GROUP(2);
  float x = contains(valid, column) ? AT(in, picks ? picks[first_pick + row] : row, head, column) : 0;
  if (factors) x *= factors[row];
  for (uint outlier = 0; outlier_features && outlier < OUTLIERS; ++outlier) {
    if (outlier_features[outlier] != column) continue;
    AT(operands, row, head, (uint)get_global_size(0) + outlier) = x;
    x = 0;
  }
#if QUANTIZED
  local float room[2 * BLOCK];
  x = rotated(x, room, ITEM % 4 * QUARTER + ITEM / 4);
#endif
  AT(operands, row, head, column) = x;
}

// `weights` is a stack of matrices, each of `panels` by `blocks`. With `tiles`, a work-group finds its matrix and its
// tokens there. Without, it has one head, whose matrix is that place in the stack.
#define PRODUCT                                                                                               \
  VIEW(out), VIEW(operands), uint tokens, global const uint* tiles, global const uchar* weights, uint panels, \
      uint blocks, uint outputs, uint fold, global const float* scale, global const float* bias,              \
      global const half* outliers, uint activation, float gate_limit, float gate_sharpness

typedef struct {
  uint matrix, first_token, tokens;
} Tile;

Tile own_tile(global const uint* tiles, uint tokens, uint tile_tokens) {
  const uint first = GROUP(1) * tile_tokens;
  const uint3 listed = tiles ? vload3(GROUP(1), tiles) : (uint3)(GROUP(2), first, min(tile_tokens, tokens - first));
  const Tile tile = {listed.x, listed.y, listed.z};
  return tile;
}

global const float16* quarters_at(global const float* operand) { return (global const float16*)operand; }

// Turns one token's sums for a row of `fold` panels into an output, as the host's `Product` does.
void finish(PRODUCT, Tile tile, uint token, uint panel, uint row, float2 sums) {
  const uint output = panel / fold * PANEL + row;
  if (token >= tile.tokens || output >= outputs) return;
  token += tile.first_token;
  const size_t place = ((size_t)tile.matrix * panels + panel) * PANEL + row;
  float x = sums.x, up = sums.y;
  for (uint outlier = 0; outliers && outlier < OUTLIERS; ++outlier) {
    x = fma(vload_half((panel * OUTLIERS + outlier) * PANEL + row, outliers),
            AT(operands, token, 0, blocks * BLOCK + outlier), x);
  }
  if (scale) x *= scale[place];
  if (bias) x += bias[place];
  if (bias && fold == 2) up += bias[place + PANEL];
  if (gate_limit > 0) {
    x = at_most(x, gate_limit);
    x = x * sigmoid(x * gate_sharpness) * (within(up, gate_limit) + 1);
  } else {
    x = activate(activation, x);
    if (fold == 2) x *= up;
  }
  AT(out, token, GROUP(2), output) = x;
}

#define FINISH(tile, token, panel, row, sums)                                                                        \
  finish(out, out_strides, operands, operands_strides, tokens, tiles, weights, panels, blocks, outputs, fold, scale, \
         bias, outliers, activation, gate_limit, gate_sharpness, tile, token, panel, row, sums)

float add_four(float4 w, float4 x, float sum) {
  return fma(w.w, x.w, fma(w.z, x.z, fma(w.y, x.y, fma(w.x, x.x, sum))));
}

float add_quarter(float16 w, float16 x, float sum) {
  sum = add_four(w.lo.hi, x.lo.hi, add_four(w.lo.lo, x.lo.lo, sum));
  return add_four(w.hi.hi, x.hi.hi, add_four(w.hi.lo, x.hi.lo, sum));
}

// A work-group has `fold` panels, and a work-item one slice of one of their rows.
KERNEL(LARGE_GROUP) multiply_few(PRODUCT) {
  local float slices[2][FEW_TOKENS][SLICES][PANEL];
  const Tile tile = own_tile(tiles, tokens, FEW_TOKENS);
  const uint row = ITEM % PANEL, slice = ITEM / PANEL, panel = GROUP(0) * fold;
  for (uint part = 0; part < fold && tile.tokens > 0; ++part) {
    global const uchar* own = weights + ((size_t)tile.matrix * panels + panel + part) * blocks * BLOCK_BYTES;
    float sums[FEW_TOKENS] = {0};
    for (uint block = slice; block < blocks; block += SLICES) {
#pragma unroll
      for (uint quarter = 0; quarter < 4; ++quarter) {
        const float16 w = quarter_of(own + block * BLOCK_BYTES, row, quarter);
#pragma unroll
        for (uint token = 0; token < FEW_TOKENS; ++token) {
          if (token >= tile.tokens) continue;
          global const float16* x = quarters_at(&AT(operands, tile.first_token + token, GROUP(2), 0));
          sums[token] = add_quarter(w, x[4 * block + quarter], sums[token]);
        }
      }
    }
#pragma unroll
    for (uint token = 0; token < FEW_TOKENS; ++token) slices[part][token][slice][row] = sums[token];
  }
  barrier(CLK_LOCAL_MEM_FENCE);
  const uint token = ITEM / PANEL;
  if (token >= tile.tokens) return;
  float2 sums = 0;
  for (uint each = 0; each < SLICES; ++each)
    sums += (float2)(slices[0][token][each][row], slices[fold - 1][token][each][row]);
  FINISH(tile, token, panel, row, sums);
}

// Writes a quarter down one column of a staged block.
void stage(float16 values, local float* column) {
  float each[QUARTER];
  vstore16(values, 0, each);
#pragma unroll
  for (uint index = 0; index < QUARTER; ++index) column[index * MANY_TOKENS] = each[index];
}

// A work-group has 4 panels and 64 tokens, and stages one block of each at a time. A work-item has the same row of
// each panel, for 4 tokens.
KERNEL(LARGE_GROUP) multiply_many(PRODUCT) {
  local float4 staged_weights[BLOCK][PANEL], staged_inputs[BLOCK][MANY_TOKENS / 4];
  const Tile tile = own_tile(tiles, tokens, MANY_TOKENS);
  const uint first_panel = GROUP(0) * 4, row = ITEM % PANEL, four = ITEM / PANEL;
  const uint place = ITEM % MANY_TOKENS, quarter = ITEM / MANY_TOKENS;  // What it stages.
  const uint panel = min(first_panel + place % 4, panels - 1);
  global const uchar* own = weights + ((size_t)tile.matrix * panels + panel) * blocks * BLOCK_BYTES;
  const uint token = tile.first_token + (place < tile.tokens ? place : 0);
  global const float16* x = quarters_at(&AT(operands, token, GROUP(2), 0));

  float16 total = 0, sums = 0;  // [tokens, panels]
  for (uint left = tile.tokens > 0 ? blocks : 0, block = 0; left > 0; --left) {
    stage(quarter_of(own + block * BLOCK_BYTES, place / 4, quarter),
          (local float*)staged_weights[quarter * QUARTER] + place);
    stage(x[4 * block + quarter], (local float*)staged_inputs[quarter * QUARTER] + place);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (4 * four < tile.tokens) {
#pragma unroll 8
      for (uint column = 0; column < BLOCK; ++column) {
        const float4 w = staged_weights[column][row], inputs = staged_inputs[column][four];
        sums = fma((float16)(w, w, w, w), inputs.xxxxyyyyzzzzwwww, sums);
      }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    block += SLICES;
    if (block < blocks) continue;
    block = block % SLICES + 1;
    total += sums;
    sums = 0;
  }
  float each[16];
  vstore16(total, 0, each);
  for (uint index = 0; index < 16; index += fold)
    FINISH(tile, 4 * four + index / 4, first_panel + index % 4, row, (float2)(each[index], each[index + fold - 1]));
}
)";

/// A rank's slice of one matrix, or a stack of those of its experts. The vectors are as in `Linear`.
struct DeviceMatrix {
  const PanelFormat* format = nullptr;
  size_t panels = 0;   ///< Of each matrix. With a `fold` of 2 they alternate between gate and up.
  size_t outputs = 0;  ///< Of each matrix.
  size_t fold = 1;
  Range columns{};
  Range inputs{};
  Activation activation = Activation::identity;
  GateClamp clamp{};
  DeviceMemory weights{}, scale{}, bias{}, outlier_features{}, outlier_weights{};

  [[nodiscard]] size_t blocks() const { return divide_up(columns.size(), block_columns); }
  /// Of one matrix.
  [[nodiscard]] size_t bytes() const { return panels * format->panel_bytes(columns.size()); }
};

/// The rows that a product takes, if they are not simply the first ones.
struct Picks {
  cl_mem rows = nullptr;
  size_t first = 0;
  cl_mem factors = nullptr;  ///< If set, one for each pick.
};

/// Which matrix of a stack takes which operands: `count` times [matrix, first operand, operands].
struct TileList {
  cl_mem tiles = nullptr;
  size_t count = 0;
  size_t tokens = 0;  ///< The most in a tile, from `DeviceProducts::tile_tokens`.
};

/// The kernels of one format.
class DeviceProducts {
 public:
  static constexpr size_t few_tokens = 4, many_tokens = 64;
  /// Views of operands start at a multiple of so many floats, and so do their rows.
  static constexpr size_t alignment = 16;

  [[gnu::cold]] DeviceProducts(Queue& queue, const PanelFormat& format) : queue_(queue) {
    const std::string source = program_source(products_source, {{format.encoding, 1},
                                                                {"QUANTIZED", format.quantized()},
                                                                {"PANEL", panel_rows},
                                                                {"BLOCK", block_columns},
                                                                {"BLOCK_BYTES", format.block_bytes()},
                                                                {"QUARTER_BYTES", format.quarter_bytes()},
                                                                {"FEW_TOKENS", few_tokens},
                                                                {"MANY_TOKENS", many_tokens},
                                                                {"OUTLIERS", outlier_columns}});
    prepare_ = queue.kernel(source, "prepare");
    few_ = queue.kernel(source, "multiply_few");
    many_ = queue.kernel(source, "multiply_many");
  }

  /// For a matrix that usually gets `tokens`. Until a quarter of a large tile is full, small ones do less work.
  static size_t tile_tokens(size_t tokens) { return tokens <= many_tokens / 4 ? few_tokens : many_tokens; }
  /// The room that `prepare` needs for each row and head.
  static size_t operand_floats(size_t depth) { return round_up(depth, block_columns) + alignment; }

  /// Returns the operands of `matrix` for some rows of `in`, which has all features. They lie in `room`, unless `in`
  /// itself will do.
  DeviceView prepare(const DeviceMatrix& matrix, DeviceView in, size_t rows, size_t heads, cl_mem room,
                     const Picks& picks = {}) const {
    in = in.from(0, matrix.columns.first);
    const size_t depth = matrix.columns.size(), floats = operand_floats(depth);
    const bool aligned = (in.offset | in.row_stride | in.head_stride) % alignment == 0 && depth % block_columns == 0;
    if (aligned && !matrix.format->quantized() && picks.rows == nullptr && !matrix.outlier_features) return in;
    const DeviceView operands{room, 0, heads * floats, floats};
    const Range valid = shifted({0, matrix.inputs.size()}, matrix.inputs.first - matrix.columns.first);
    queue_.launch(prepare_, {matrix.blocks(), rows, heads}, operands, in, valid, picks.rows, picks.first, picks.factors,
                  matrix.outlier_features);
    return operands;
  }

  /// With several `heads`, each has its own operands, and an equal part of the matrix's panels.
  void multiply(const DeviceView& out, const DeviceView& operands, const DeviceMatrix& matrix, size_t rows,
                size_t heads = 1) const {
    const size_t tokens = tile_tokens(rows);
    launch(out, operands, matrix, {nullptr, divide_up(rows, tokens), tokens}, rows, heads);
  }

  void multiply(const DeviceView& out, const DeviceView& operands, const DeviceMatrix& matrix,
                const TileList& list) const {
    launch(out, operands, matrix, list, 0, 1);
  }

 private:
  void launch(const DeviceView& out, const DeviceView& operands, const DeviceMatrix& matrix, const TileList& list,
              size_t rows, size_t heads) const {
    if (heads == 0) return;
    const bool few = list.tokens == few_tokens;
    const size_t panels = matrix.panels / heads, group_panels = few ? matrix.fold : many_tokens / panel_rows;
    queue_.launch(few ? few_ : many_, {divide_up(panels, group_panels), list.count, heads}, out, operands, rows,
                  list.tiles, matrix.weights, panels, matrix.blocks(), matrix.outputs / heads, matrix.fold,
                  matrix.scale, matrix.bias, matrix.outlier_weights, matrix.activation, matrix.clamp.limit,
                  matrix.clamp.sharpness);
  }

  Queue& queue_;
  DeviceKernel prepare_, few_, many_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
