// Paged attention.
//
// As on the host, the softmax starts afresh in every span of 256 positions. Each span is the work of its own group, so
// that one long sequence fills a device, and a second kernel merges the spans from left to right.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tensorshard/device/kernels/prelude.hpp"

namespace tensorshard { inline namespace TENSORSHARD_TARGET { namespace detail::ocl {

inline constexpr std::string_view attention_source = R"(
#define SPAN_PAGES (SPAN / PAGE)

ushort to_bf16(float x) { return isnan(x) ? 0x7FC0 : (as_uint(x) + 0x7FFF + (as_uint(x) >> 16 & 1)) >> 16; }
float from_bf16(ushort bits) { return as_float((uint)bits << 16); }

#if defined(F32)
typedef float Element;
#define LOAD(at) (*(at))
#define STORE(x, at) (*(at) = (x))
#elif defined(BF16)
typedef ushort Element;
#define LOAD(at) from_bf16(*(at))
#define STORE(x, at) (*(at) = to_bf16(x))
#else
typedef ushort Element;
#define LOAD(at) vload_half(0, (global const half*)(at))
#define STORE(x, at) vstore_half_rte(x, 0, (global half*)(at))
#endif

// A head's part of a page is keys [size, PAGE], and then values [PAGE, size] unless it is latent: both are read along
// their last axis.
#define CACHE global Element* cache, uint2 kv_heads, uint size, uint latent
#define HEAD_IN(page, head) \
  (cache + ((size_t)(page) * (kv_heads.y - kv_heads.x) + (head) - kv_heads.x) * PAGE * size * (latent ? 1 : 2))

// What a TokenTable has for each row.
typedef struct {
  uint position, first_key, last_key, first_span, pages;
} Token;
#define TOKENS global const uint* tables, uint tokens_at
#define TOKEN(row) ((global const Token*)(tables + tokens_at))[row]

// A softmax over some keys: the largest score, the sum of the weights, and the weighted sum of the values. Slot 0 has
// that of the earlier waves.
#define STATES global float* states, uint2 rows, uint2 heads, uint2 wave
#define STATE(row, head, slot)                                                                                     \
  (states + (((size_t)((row) - rows.x) * (heads.y - heads.x) + (head) - heads.x) * (1 + wave.y - wave.x) + (slot)) * \
                (2 + value_size))

KERNEL(SMALL_GROUP) store(CACHE, TOKENS, VIEW(keys), VIEW(values)) {
  const uint feature = get_global_id(0), row = GROUP(1), head = kv_heads.x + GROUP(2);
  if (feature >= size) return;
  const Token token = TOKEN(row);
  const uint slot = token.position % PAGE;
  global Element* page = HEAD_IN(tables[token.pages + token.position / PAGE], head);
  STORE(AT(keys, row, head, feature), page + feature * PAGE + slot);
  if (!latent) STORE(AT(values, row, head, feature), page + (PAGE + slot) * size + feature);
}

// As the host's `add_position_bias`. `own` is a head's slope, or its table.
float biased(float score, uint kind, global const float* own, uint entries, uint key, uint position, float scale) {
  const int distance = (int)key - (int)position, reach = entries / 2;
  switch (kind) {
    case LINEAR: return fma((float)distance, *own, score);
    case LINEAR_BF16: return fma(from_bf16(to_bf16(from_bf16(to_bf16(key)) * *own)), scale, score);
    case TABLE: return score + own[reach + clamp(distance, -reach, reach)];
    default: return score;
  }
}

// A work-group has 8 queries of one sequence and kv head, side by side in a float8, and one span. For the scores an
// item has a slot of each page, and for the values some features.
KERNEL(PAGE) attend(CACHE, TOKENS, STATES, VIEW(queries), uint tiles_at, uint tile_parts, uint group, float scale,
                    float cap, uint bias_kind, global const float* biases, uint bias_entries, local float8* staged) {
  local float8 weights[SPAN], peaks[PAGE], totals[PAGE];
  const uint kv_head = kv_heads.x + GROUP(1), value_size = latent ? latent : size;
  const uint2 own_rows = intersect(rows, vload2(GROUP(0) / tile_parts, tables + tiles_at));
  const uint2 own_heads = intersect(heads, (uint2)(kv_head, kv_head + 1) * group);
  const uint head_count = own_heads.y - own_heads.x, all = (own_rows.y - own_rows.x) * head_count;
  const uint first = GROUP(0) % tile_parts * QUERIES;
  if (first >= all) return;
  // A query past the end repeats the last.
#define ROW(query) (own_rows.x + min(first + (query), all - 1) / head_count)
#define HEAD(query) (own_heads.x + min(first + (query), all - 1) % head_count)
  const Token earliest = TOKEN(ROW(0));
  const uint span = earliest.first_span + wave.x + GROUP(2);
  const uint2 keys =
      intersect((uint2)(span, span + 1) * SPAN, (uint2)(earliest.first_key, TOKEN(ROW(QUERIES - 1)).last_key));
  if (keys.x == keys.y) return;
  global const uint* pages = tables + earliest.pages;

  for (uint feature = ITEM / QUERIES; feature < size; feature += PAGE / QUERIES)
    ((local float*)(staged + feature))[ITEM % QUERIES] = AT(queries, ROW(ITEM % QUERIES), HEAD(ITEM % QUERIES), feature);
  barrier(CLK_LOCAL_MEM_FENCE);

  // Where nobody sees a key, whose page may be gone, the first one that is seen stands in.
  global const Element* own_keys[SPAN_PAGES];
  float8 scores[SPAN_PAGES];
#pragma unroll
  for (uint page = 0; page < SPAN_PAGES; ++page) {
    const uint key = clamp(span * SPAN + page * PAGE + ITEM, keys.x, keys.y - 1);
    own_keys[page] = HEAD_IN(pages[key / PAGE], kv_head) + key % PAGE;
    scores[page] = 0;
  }
  for (uint feature = 0; feature < size; ++feature) {
    const float8 query = staged[feature];
#pragma unroll
    for (uint page = 0; page < SPAN_PAGES; ++page)
      scores[page] = fma((float8)(LOAD(own_keys[page] + feature * PAGE)), query, scores[page]);
  }
#pragma unroll
  for (uint page = 0; page < SPAN_PAGES; ++page) weights[page * PAGE + ITEM] = scores[page] * scale;

  for (uint query = 0; query < QUERIES; ++query) {
    const Token token = TOKEN(ROW(query));
    global const float* bias = biases + (HEAD(query) - heads.x) * bias_entries;
    float peak = -INFINITY;
    for (uint place = ITEM; place < SPAN; place += PAGE) {
      local float* own = (local float*)(weights + place) + query;
      const uint key = span * SPAN + place;
      float score = -INFINITY;
      if (contains((uint2)(token.first_key, token.last_key), key))
        score = biased(cap != 0 ? soft_cap(*own, cap) : *own, bias_kind, bias, bias_entries, key, token.position, scale);
      peak = fmax(peak, *own = score);
    }
    ((local float*)(peaks + ITEM))[query] = peak;
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  float8 peak = -MAXFLOAT, total = 0;
  for (uint item = 0; item < PAGE; ++item) peak = fmax(peak, peaks[item]);
  for (uint place = ITEM; place < SPAN; place += PAGE) total += weights[place] = exp(weights[place] - peak);
  totals[ITEM] = total;
  barrier(CLK_LOCAL_MEM_FENCE);

  const uint count = min(all - first, (uint)QUERIES);
  float each[QUERIES];
  if (ITEM < count) {
    float sum = 0;
    for (uint item = 0; item < PAGE; ++item) sum += ((local float*)(totals + item))[ITEM];
    vstore8(peak, 0, each);
    vstore2((float2)(each[ITEM], sum), 0, STATE(ROW(ITEM), HEAD(ITEM), 1 + GROUP(2)));
  }
  const uint slot_stride = latent ? 1 : size;
  for (uint feature = ITEM; feature < value_size; feature += PAGE) {
    float8 sum = 0;
    for (uint key = keys.x; key < keys.y;) {
      global const Element* values = HEAD_IN(pages[key / PAGE], kv_head) + (latent ? feature * PAGE : PAGE * size + feature);
      const uint end = min(keys.y, (key / PAGE + 1) * PAGE);
      for (; key < end; ++key) sum = fma((float8)(LOAD(values + key % PAGE * slot_stride)), weights[key % SPAN], sum);
    }
    vstore8(sum, 0, each);
    for (uint query = 0; query < count; ++query) STATE(ROW(query), HEAD(query), 1 + GROUP(2))[2 + feature] = each[query];
  }
}

KERNEL(SMALL_GROUP) merge(TOKENS, STATES, VIEW(out), uint value_size, uint last_wave, global const float* sinks) {
  const uint head = heads.x + GROUP(0), row = rows.x + GROUP(1);
  const Token token = TOKEN(row);
  const uint2 spans =
      intersect(wave + token.first_span, (uint2)(token.first_key / SPAN, divide_up(token.last_key, SPAN)));
  global float* running = STATE(row, head, 0);
  const float2 before = wave.x > 0 ? vload2(0, running) : (float2)(-MAXFLOAT, 0);
  barrier(CLK_GLOBAL_MEM_FENCE);
  for (uint feature = ITEM; feature < value_size; feature += SMALL_GROUP) {
    float peak = before.x, total = before.y, sum = wave.x > 0 ? running[2 + feature] : 0;
    for (uint span = spans.x; span < spans.y; ++span) {
      global const float* later = STATE(row, head, 1 + span - token.first_span - wave.x);
      const float higher = fmax(peak, later[0]), old = exp(peak - higher), added = exp(later[0] - higher);
      peak = higher;
      total = fma(total, old, later[1] * added);
      sum = fma(sum, old, later[2 + feature] * added);
    }
    if (feature == 0) vstore2((float2)(peak, total), 0, running);
    running[2 + feature] = sum;
    if (last_wave) AT(out, row, head, feature) = sum / (sinks ? total + exp(sinks[head] - peak) : total);
  }
}
)";

/// The type of a device's keys and values.
struct CacheFormat {
  std::string_view encoding;
  size_t element_bytes = 0;

  /// That which goes with a model's dtype.
  static CacheFormat of(std::string_view dtype) {
    return dtype == "f32" ? CacheFormat{"F32", 4} : CacheFormat{dtype == "bf16" ? "BF16" : "F16", 2};
  }
  /// Of one head in a page.
  [[nodiscard]] size_t head_bytes(HeadShape head) const {
    return page_positions * head.size * (head.latent > 0 ? 1 : 2) * element_bytes;
  }
};

/// One cache entry of a rank: [pages, heads] of `CacheFormat::head_bytes`.
struct DevicePages {
  cl_mem memory = nullptr;
  Range heads{};
  HeadShape head{};
};

/// Where a pass's tokens are, and what they see, as places in a buffer of words.
struct TokenTable {
  size_t tokens_at = 0;  ///< For each row: its position, its keys, its tile's first span, and its pages.
  size_t tiles_at = 0;   ///< The first and last row of each tile: a few consecutive tokens of one sequence.
  size_t tiles = 0;
  size_t longest_tile = 0;
  size_t spans = 0;  ///< The most that a tile sees.
};

/// Appends a `TokenTable` to some words, a sequence at a time.
class TokenTableWriter {
 public:
  static constexpr size_t tile_rows = 8;

  TokenTableWriter(std::vector<std::uint32_t>& words, size_t rows) : words_(words) {
    table.tokens_at = words.size();
    table.tiles_at = table.tokens_at + record_words * rows;
    words.resize(table.tiles_at + 2 * rows);
  }

  /// `position_of` and `keys_of` take a row. Neither end of its keys comes before that of the row above.
  template <class PositionOf, class KeysOf>
  void add(Range rows, std::span<const PageId> pages, const PositionOf& position_of, const KeysOf& keys_of) {
    const size_t pages_at = words_.size();
    words_.insert(words_.end(), pages.begin(), pages.end());
    for_steps(rows, tile_rows, [&](Range tile) {
      const size_t first_span = keys_of(tile.first).first / span_positions;
      for (const size_t row : indices(tile)) {
        const Range keys = keys_of(row);
        put(table.tokens_at + record_words * row, {position_of(row), keys.first, keys.last, first_span, pages_at});
        table.spans = std::max(table.spans, divide_up(keys.last, span_positions) - first_span);
      }
      put(table.tiles_at + 2 * table.tiles++, {tile.first, tile.last});
      table.longest_tile = std::max(table.longest_tile, tile.size());
    });
  }

  TokenTable table;

 private:
  static constexpr size_t record_words = 5;

  void put(size_t place, std::initializer_list<size_t> numbers) {
    for (const size_t number : numbers) words_[place++] = static_cast<std::uint32_t>(number);
  }

  std::vector<std::uint32_t>& words_;
};

/// The views have all rows and all heads.
struct DeviceAttentionJob {
  DeviceView out{};
  DeviceView queries{};
  Range rows{};
  Range heads{};
  size_t group = 1;  ///< Query heads for each kv head.
  float scale = 1;
  float soft_cap = 0;
  PositionBias::Kind bias_kind = PositionBias::Kind::none;
  cl_mem biases = nullptr;  ///< [heads, bias_entries]: a slope, or a table.
  size_t bias_entries = 0;
  cl_mem sinks = nullptr;   ///< If set, for all heads.
  cl_mem states = nullptr;  ///< Room for at least two of each query's.
  size_t state_floats = 0;
};

class DeviceAttention {
 public:
  static constexpr size_t queries = 8;  ///< Of a work-group.
  /// Its queries and scores fit into local memory.
  static constexpr size_t largest_head =
      local_memory_bytes / (queries * sizeof(float)) - span_positions - 3 * page_positions;

  [[gnu::cold]] DeviceAttention(Queue& queue, CacheFormat format) : queue_(queue) {
    using enum PositionBias::Kind;
    const std::string source = program_source(attention_source, {{format.encoding, 1},
                                                                 {"PAGE", page_positions},
                                                                 {"SPAN", span_positions},
                                                                 {"QUERIES", queries},
                                                                 {"LINEAR", linear},
                                                                 {"LINEAR_BF16", linear_bf16},
                                                                 {"TABLE", table}});
    store_ = queue.kernel(source, "store");
    attend_ = queue.kernel(source, "attend");
    merge_ = queue.kernel(source, "merge");
  }

  static size_t state_floats(HeadShape head) { return 2 + head.value_size(); }

  void store(const DevicePages& pages, cl_mem tables, const TokenTable& tokens, size_t rows, const DeviceView& keys,
             const DeviceView& values) const {
    const size_t size = pages.head.size;
    queue_.launch(store_, {divide_up(size, store_.items), rows, pages.heads.size()}, pages.memory, pages.heads, size,
                  pages.head.latent, tables, tokens.tokens_at, keys.in_heads_of(size), values.in_heads_of(size));
  }

  /// The spans go in waves of as many as there is room for.
  void attend(const DevicePages& pages, cl_mem tables, const TokenTable& tokens, const DeviceAttentionJob& job) const {
    if (job.heads.empty() || job.rows.empty()) return;
    const HeadShape head = pages.head;
    const size_t slots = job.state_floats / (job.rows.size() * job.heads.size() * state_floats(head));
    const size_t parts = divide_up(tokens.longest_tile * std::min(job.group, job.heads.size()), queries);
    const size_t wave_spans = std::min(slots - 1, tokens.spans);
    for (Range wave{0, wave_spans}; wave.first < tokens.spans; wave = shifted(wave, wave_spans)) {
      queue_.launch(attend_, {tokens.tiles * parts, pages.heads.size(), wave_spans}, pages.memory, pages.heads,
                    head.size, head.latent, tables, tokens.tokens_at, job.states, job.rows, job.heads, wave,
                    job.queries.in_heads_of(head.size), tokens.tiles_at, parts, job.group, job.scale, job.soft_cap,
                    job.bias_kind, job.biases, job.bias_entries, LocalBytes{head.size * queries * sizeof(float)});
      queue_.launch(merge_, {job.heads.size(), job.rows.size(), 1}, tables, tokens.tokens_at, job.states, job.rows,
                    job.heads, wave, job.out.in_heads_of(head.value_size()), head.value_size(),
                    wave.last >= tokens.spans, job.sinks);
    }
  }

 private:
  Queue& queue_;
  DeviceKernel store_, attend_, merge_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
