// Paged attention.
//
// As on the host, the softmax starts afresh in every span of 256 positions. Each span is the work of its own group, so
// that one long sequence fills a device, and a second kernel merges the spans from left to right.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "tensorshard/device/kernels/prelude.hpp"
#include "tensorshard/device/kernels/token_table.hpp"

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
#elif defined(F16)
typedef ushort Element;
#define LOAD(at) vload_half(0, (global const half*)(at))
#define STORE(x, at) vstore_half_rte(x, 0, (global half*)(at))
#else
typedef char Element;
#define LOAD(at) ((float)*(at))
#define STORE(x, at) (*(at) = convert_char_sat_rte(x))
#endif

DEFINE_ROTATION(float8)

// A head's part of a page is keys [size, PAGE] and values [PAGE, value_size], so both are read along their last axis.
// Bytes are followed by the scales of the keys and of the values. Otherwise a latent head stores no values.
#define CACHE global Element* cache, uint2 kv_heads, uint head_elements, uint size, uint value_size, uint keys_only
#define HEAD_IN(page, head) (cache + ((size_t)(page) * (kv_heads.y - kv_heads.x) + (head) - kv_heads.x) * head_elements)
#define SCALES_IN(head) ((global float*)((head) + PAGE * (size + value_size)))

// What a TokenTable has for each row.
typedef struct {
  uint position, first_key, last_key, first_span, pages;
} Token;
#define TOKENS global const uint* tables, uint tokens_at
#define TOKEN(row) ((global const Token*)(tables + tokens_at))[row]

// A softmax over some keys: the largest score, the sum of the weights, and the weighted sum of the values. Slot 0 has
// that of the earlier waves.
#define STATES global float* states, uint2 rows, uint2 heads, uint2 wave
#define STATE(row, head, slot)                                                                                       \
  (states + (((size_t)((row) - rows.x) * (heads.y - heads.x) + (head) - heads.x) * (1 + wave.y - wave.x) + (slot)) * \
                (2 + value_size))

// Writes a key or a value that the work-group has just staged.
void store_staged(local const float* staged, uint size, global Element* to, uint stride, global float* scale) {
  barrier(CLK_LOCAL_MEM_FENCE);
  float factor = 1;
#if defined(I8)
  float peak = 0;
  for (uint feature = 0; feature < size; ++feature)
    peak = fabs(staged[feature]) > peak || isnan(staged[feature]) ? fabs(staged[feature]) : peak;
  if (ITEM == 0) *scale = peak / 127;
  if (peak > 0) factor = 127 / peak;
#endif
  for (uint feature = ITEM; feature < size; feature += PAGE) STORE(staged[feature] * factor, to + feature * stride);
}

// As on the host, keys that become bytes are first rotated in whole groups of 64 features, and so are the queries.
KERNEL(PAGE) store(CACHE, TOKENS, VIEW(keys), VIEW(values)) {
  local float key[LARGEST_HEAD], value[LARGEST_HEAD];
  const uint row = GROUP(1), head = kv_heads.x + GROUP(0);
  const Token token = TOKEN(row);
  const uint slot = token.position % PAGE, stored_values = keys_only ? 0 : value_size;
  global Element* page = HEAD_IN(tables[token.pages + token.position / PAGE], head);
  for (uint feature = ITEM; feature < size; feature += PAGE) key[feature] = AT(keys, row, head, feature);
  for (uint feature = ITEM; feature < stored_values; feature += PAGE) value[feature] = AT(values, row, head, feature);
#if defined(I8)
  local float8 room[2 * PAGE];
  for (uint first = 0; first + PAGE <= size; first += PAGE)
    key[first + ITEM] = rotated(key[first + ITEM], room, ITEM).s0;
#endif
  store_staged(key, size, page + slot, PAGE, SCALES_IN(page) + slot);
  store_staged(value, stored_values, page + PAGE * size + slot * value_size, 1, SCALES_IN(page) + PAGE + slot);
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
  const uint kv_head = kv_heads.x + GROUP(1);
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

  const uint lane = ITEM % QUERIES;
  for (uint feature = ITEM / QUERIES; feature < size; feature += PAGE / QUERIES)
    ((local float*)(staged + feature))[lane] = AT(queries, ROW(lane), HEAD(lane), feature);
  barrier(CLK_LOCAL_MEM_FENCE);
#if defined(I8)
  for (uint start = 0; start + PAGE <= size; start += PAGE)
    staged[start + ITEM] = rotated(staged[start + ITEM], weights, ITEM);
  barrier(CLK_LOCAL_MEM_FENCE);
#endif

  // Where nobody sees a key, whose page may be gone, the first one that is seen stands in.
  global const Element* own_keys[SPAN_PAGES];
  float8 scores[SPAN_PAGES];
  float key_scales[SPAN_PAGES], value_scales[SPAN_PAGES];
#pragma unroll
  for (uint page = 0; page < SPAN_PAGES; ++page) {
    const uint key = clamp(span * SPAN + page * PAGE + ITEM, keys.x, keys.y - 1);
    global Element* head = HEAD_IN(pages[key / PAGE], kv_head);
    own_keys[page] = head + key % PAGE;
    scores[page] = 0;
    key_scales[page] = sizeof(Element) == 1 ? SCALES_IN(head)[key % PAGE] : 1;
    value_scales[page] = sizeof(Element) == 1 ? SCALES_IN(head)[PAGE + key % PAGE] : 1;
  }
  for (uint feature = 0; feature < size; ++feature) {
    const float8 query = staged[feature];
#pragma unroll
    for (uint page = 0; page < SPAN_PAGES; ++page)
      scores[page] = fma((float8)(LOAD(own_keys[page] + feature * PAGE)), query, scores[page]);
  }
#pragma unroll
  for (uint page = 0; page < SPAN_PAGES; ++page) weights[page * PAGE + ITEM] = scores[page] * key_scales[page] * scale;

  for (uint query = 0; query < QUERIES; ++query) {
    const Token token = TOKEN(ROW(query));
    global const float* bias = biases + (HEAD(query) - heads.x) * bias_entries;
    float peak = -INFINITY;
    for (uint place = ITEM; place < SPAN; place += PAGE) {
      local float* own = (local float*)(weights + place) + query;
      const uint key = span * SPAN + place;
      if (contains((uint2)(token.first_key, token.last_key), key)) {
        const float capped = cap != 0 ? soft_cap(*own, cap) : *own;
        *own = biased(capped, bias_kind, bias, bias_entries, key, token.position, scale);
      } else {
        *own = -INFINITY;
      }
      peak = fmax(peak, *own);
    }
    ((local float*)(peaks + ITEM))[query] = peak;
  }
  barrier(CLK_LOCAL_MEM_FENCE);

  float8 peak = -MAXFLOAT, total = 0;
  for (uint item = 0; item < PAGE; ++item) peak = fmax(peak, peaks[item]);
#pragma unroll
  for (uint page = 0; page < SPAN_PAGES; ++page) {
    const float8 weight = exp(weights[page * PAGE + ITEM] - peak);
    total += weight;
    weights[page * PAGE + ITEM] = weight * value_scales[page];
  }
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
  const uint slot_stride = keys_only ? 1 : value_size;
  for (uint feature = ITEM; feature < value_size; feature += PAGE) {
    float8 sum = 0;
    for (uint key = keys.x; key < keys.y;) {
      global const Element* values =
          HEAD_IN(pages[key / PAGE], kv_head) + (keys_only ? feature * PAGE : PAGE * size + feature);
      const uint end = min(keys.y, (key / PAGE + 1) * PAGE);
      for (; key < end; ++key) sum = fma((float8)(LOAD(values + key % PAGE * slot_stride)), weights[key % SPAN], sum);
    }
    vstore8(sum, 0, each);
    for (uint query = 0; query < count; ++query)
      STATE(ROW(query), HEAD(query), 1 + GROUP(2))[2 + feature] = each[query];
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

  /// For a model of `dtype`.
  static CacheFormat of(std::string_view dtype, bool int8_cache = false) {
    if (int8_cache) return {"I8", 1};
    return dtype == "f32" ? CacheFormat{"F32", 4} : CacheFormat{dtype == "bf16" ? "BF16" : "F16", 2};
  }

  [[nodiscard]] bool quantized() const { return element_bytes == 1; }
  /// A latent head's values are its keys, unless those have been rotated.
  [[nodiscard]] bool keys_only(HeadShape head) const { return head.latent > 0 && !quantized(); }
  /// Of one head in a page.
  [[nodiscard]] size_t head_bytes(HeadShape head) const {
    const size_t elements = head.size + (keys_only(head) ? 0 : head.value_size());
    return page_positions * (elements * element_bytes + (quantized() ? 2 * sizeof(float) : 0));
  }
};

/// One cache entry of a rank: [pages, heads] of `CacheFormat::head_bytes`.
struct DevicePages {
  cl_mem memory = nullptr;
  Range heads{};
  HeadShape head{};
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

  [[gnu::cold]] DeviceAttention(Queue& queue, CacheFormat format) : queue_(queue), format_(format) {
    using enum PositionBias::Kind;
    const std::string source = program_source(attention_source, {{format.encoding, 1},
                                                                 {"PAGE", page_positions},
                                                                 {"SPAN", span_positions},
                                                                 {"QUERIES", queries},
                                                                 {"LARGEST_HEAD", largest_head},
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
    const HeadShape head = pages.head;
    queue_.launch(store_, {pages.heads.size(), rows, 1}, pages.memory, pages.heads, head_elements(head), head.size,
                  head.value_size(), format_.keys_only(head), tables, tokens.tokens_at, keys.in_heads_of(head.size),
                  (head.latent > 0 ? keys : values).in_heads_of(head.size));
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
                    head_elements(head), head.size, head.value_size(), format_.keys_only(head), tables,
                    tokens.tokens_at, job.states, job.rows, job.heads, wave, job.queries.in_heads_of(head.size),
                    tokens.tiles_at, parts, job.group, job.scale, job.soft_cap, job.bias_kind, job.biases,
                    job.bias_entries, LocalBytes{head.size * queries * sizeof(float)});
      queue_.launch(merge_, {job.heads.size(), job.rows.size(), 1}, tables, tokens.tokens_at, job.states, job.rows,
                    job.heads, wave, job.out.in_heads_of(head.value_size()), head.value_size(),
                    wave.last >= tokens.spans, job.sinks);
    }
  }

 private:
  [[nodiscard]] size_t head_elements(HeadShape head) const { return format_.head_bytes(head) / format_.element_bytes; }

  Queue& queue_;
  CacheFormat format_;
  DeviceKernel store_, attend_, merge_;
};

}}}  // namespace tensorshard::TENSORSHARD_TARGET::detail::ocl
