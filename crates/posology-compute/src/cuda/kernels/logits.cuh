// What sampling and the reduction of logits share: summaries of a row's chunks, and selection by cumulative measure.
//
// Weights are fixed-point integers, so their sums do not depend on the order in which candidates were collected.

constexpr int LOGITS_PER_LANE = LOGIT_CHUNK_SIZE / 32;
constexpr float MAX_LOGIT = 3.4e38f;
// The fixed-point weight of the largest logit. A vocabulary has fewer than 2^24 tokens, so a sum fits 64 bits.
constexpr float UNIT_WEIGHT = 1ull << 40;

// A NaN counts as masked.
INLINE float load_logit(const float* row, int token, int vocab_size) {
  return token < vocab_size ? fminf(fmaxf(row[token], NEGATIVE_INFINITY), MAX_LOGIT) + 0.0f : NEGATIVE_INFINITY;
}

// Keys order by logit, and equal logits by falling token id.
INLINE u64 make_key(float logit, int token) {
  const u32 bits = __float_as_uint(logit);
  return u64(bits >> 31 ? ~bits : bits | 0x80000000) << 32 | u32(~token);
}

INLINE int get_token(u64 key) { return ~u32(key); }

INLINE float get_logit(u64 key) {
  const u32 bits = key >> 32;
  return __uint_as_float(bits >> 31 ? bits & 0x7FFFFFFF : ~bits);
}

// With `d` the logit less that of `max_key`, over the temperature: the sums of `exp(d)`, and of `d * exp(d)`.
struct ChunkSummary {
  u64 max_key;
  float total, moment;
};

INLINE int count_chunks(int vocab_size) { return (vocab_size + LOGIT_CHUNK_SIZE - 1) / LOGIT_CHUNK_SIZE; }

INLINE u64 max_u64(u64 a, u64 b) { return a > b ? a : b; }
INLINE u64 min_u64(u64 a, u64 b) { return a < b ? a : b; }

// Every thread of the block gets the sum of all `sum`s, the least `low` and the greatest `high`.
struct KeyStatistics {
  u64 sum = 0, low = ~0ull, high = 0;

  INLINE void add(const KeyStatistics& other) {
    sum += other.sum;
    low = min_u64(low, other.low);
    high = max_u64(high, other.high);
  }

  INLINE void reduce_over_block() {
    __shared__ u64 warp_results[LOGIT_THREADS / 32][3];
    UNROLL for (int distance = 16; distance > 0; distance /= 2) {
      const auto exchange = [&](u64 value) { return __shfl_xor_sync(ALL_LANES, value, distance); };
      add({exchange(sum), exchange(low), exchange(high)});
    }
    __syncthreads();
    u64* own = warp_results[warp_id()];
    if (lane_id() == 0) own[0] = sum, own[1] = low, own[2] = high;
    __syncthreads();
    *this = {};
    UNROLL for (const u64(&result)[3] : warp_results) add({result[0], result[1], result[2]});
  }
};

// Items of measure 0 are ignored.
struct MeasuredKey {
  u64 key, measure;
};

template <class GetItem>
INLINE KeyStatistics measure_items(int count, GetItem get_item) {
  KeyStatistics statistics;
  _Pragma("unroll 4") for (int index = threadIdx.x; index < count; index += LOGIT_THREADS) {
    const MeasuredKey item = get_item(index);
    if (item.measure > 0) statistics.add({item.measure, item.key, item.key});
  }
  statistics.reduce_over_block();
  return statistics;
}

// In falling order of keys, the item at which the running sum of measures passes `target`, or the last item, with the
// sum before it. `all` is `measure_items` of the same items. It bisects the keys, so nothing is sorted.
template <class GetItem>
INLINE MeasuredKey select_item(int count, GetItem get_item, KeyStatistics all, u64 target) {
  u64 low = all.low, high = all.high, measure_before = 0;
  while (low < high) {
    const u64 middle = low + (high - low) / 2;
    // The measure and the least key above `middle`, and the greatest key up to it.
    KeyStatistics halves;
    _Pragma("unroll 4") for (int index = threadIdx.x; index < count; index += LOGIT_THREADS) {
      const MeasuredKey item = get_item(index);
      if (item.measure == 0 || item.key > high) continue;
      halves.add(item.key > middle ? KeyStatistics{item.measure, item.key, 0} : KeyStatistics{0, ~0ull, item.key});
    }
    halves.reduce_over_block();
    if (measure_before + halves.sum > target) {
      low = halves.low;
    } else {
      high = halves.high;
      measure_before += halves.sum;
    }
  }
  return {high, measure_before};
}

// One row of logits at one temperature, as a block sees it.
struct LogitRow {
  const float* logits;
  const ChunkSummary* summaries;
  int vocab_size, chunk_count;
  float inverse_temperature;
  u64 max_key;

  // `summaries` has those of all the launch's rows.
  INLINE LogitRow(const float* logits, const ChunkSummary* all_summaries, int vocab_size, float inverse_temperature)
      : logits(logits),
        summaries(row_of(all_summaries, blockIdx.x, count_chunks(vocab_size))),
        vocab_size(vocab_size),
        chunk_count(count_chunks(vocab_size)),
        inverse_temperature(inverse_temperature) {
    max_key = measure_items(chunk_count, [&](int chunk) { return MeasuredKey{summaries[chunk].max_key, 1}; }).high;
  }

  INLINE float get_exponent(u64 key) const {
    return fmaxf((get_logit(key) - get_logit(max_key)) * inverse_temperature, LOWEST);
  }
  INLINE float get_weight(u64 key) const { return expf(get_exponent(key)); }
  INLINE u64 get_fixed_weight(u64 key) const { return u64(get_weight(key) * UNIT_WEIGHT); }
  INLINE u64 get_key(int token) const { return make_key(load_logit(logits, token, vocab_size), token); }

  // A key that the `k` greatest keys all reach: the `k`th greatest of the chunks' maxima.
  INLINE u64 get_top_k_bound(int k) const {
    if (k > chunk_count) return 0;
    const auto get_maximum = [&](int chunk) { return MeasuredKey{summaries[chunk].max_key, 1}; };
    return select_item(chunk_count, get_maximum, measure_items(chunk_count, get_maximum), k - 1).key;
  }

  // Writes the keys of the unmasked tokens that reach `min_key`, in no fixed order, and returns their count.
  INLINE int collect_candidates(u64* candidates, u64 min_key) const {
    __shared__ int count;
    min_key = max_u64(min_key, make_key(NEGATIVE_INFINITY, 0) + 1);
    if (threadIdx.x == 0) count = 0;
    __syncthreads();
    for (int chunk = warp_id(); chunk < chunk_count; chunk += LOGIT_THREADS / 32) {
      if (summaries[chunk].max_key < min_key) continue;
      u64 keys[LOGITS_PER_LANE];
      UNROLL for (int i = 0; i < LOGITS_PER_LANE; i++) keys[i] = get_key(chunk * LOGIT_CHUNK_SIZE + 32 * i + lane_id());
      UNROLL for (int i = 0; i < LOGITS_PER_LANE; i++) {
        if (keys[i] >= min_key) candidates[atomicAdd(&count, 1)] = keys[i];
      }
    }
    __syncthreads();
    return count;
  }
};

// The first fields of `Draw` and of `Reduction`.
struct LogitSource {
  const float* logits;
  float inverse_temperature;
};

// A warp for each chunk, and `blockIdx.x` for each record, of `record_bytes`.
KERNEL(summarize_chunks, LOGIT_THREADS, ChunkSummary* summaries, const char* records, int record_bytes,
       int vocab_size) {
  const LogitSource source = *(const LogitSource*)row_of(records, blockIdx.x, record_bytes);
  await_inputs();
  const int chunk = blockIdx.y * (LOGIT_THREADS / 32) + warp_id(), first_token = chunk * LOGIT_CHUNK_SIZE + lane_id();
  if (chunk >= count_chunks(vocab_size)) return;
  float logits[LOGITS_PER_LANE], max_logit = NEGATIVE_INFINITY;
  UNROLL for (int i = 0; i < LOGITS_PER_LANE; i++) {
    logits[i] = load_logit(source.logits, first_token + 32 * i, vocab_size);
    max_logit = fmaxf(max_logit, logits[i]);
  }
  max_logit = reduce_lanes<Max, 32>(max_logit);
  float total = 0, moment = 0, negated_token = LOWEST;
  UNROLL for (int i = LOGITS_PER_LANE - 1; i >= 0; i--) {
    // In a chunk that is all masked, the difference is a NaN, which `fmaxf` drops.
    const float exponent = fmaxf((logits[i] - max_logit) * source.inverse_temperature, LOWEST);
    const float weight = exp2_approximate(exponent * LOG2_E);
    total += weight;
    moment += weight * exponent;
    if (logits[i] == max_logit) negated_token = -(first_token + 32 * i);
  }
  const u64 max_key = make_key(max_logit, -reduce_lanes<Max, 32>(negated_token));
  const ChunkSummary summary = {max_key, reduce_lanes<Sum, 32>(total), reduce_lanes<Sum, 32>(moment)};
  if (lane_id() == 0) row_of(summaries, blockIdx.x, count_chunks(vocab_size))[chunk] = summary;
}
