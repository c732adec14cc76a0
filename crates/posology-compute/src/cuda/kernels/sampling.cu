// Sampling and the reduction of logits, as `sampling.rs` in the crate's root defines them. A block handles one row.

struct TokenHistory {
  int token, reply_count, is_recent;
};

struct Bias {
  int token;
  float value;
};

// `history` and `biases` are index ranges into the launch's tables, and a token occurs once in each.
struct Adjustment {
  const float* logits;
  float* adjusted;
  // The first word of the mask, and the index of the pending token in `sampled_ids`. Each is -1 if there is none.
  int mask_start, pending_draw, is_pending_recent;
  int history_start, history_end, biases_start, biases_end;
  float repeat_penalty, presence_penalty, frequency_penalty;
  Bias initial_bias;
};

struct Draw {
  const float* logits;
  float inverse_temperature;
  int is_greedy, top_k, output_index;
  float top_p, min_p;
  double uniform;
};

struct Reduction {
  const float* logits;
  float inverse_temperature;
  // A negative `token` is the complement of the index of a reading that holds the token.
  int token, top_k, output_index;
};

KERNEL(adjust_logits, 1024, const Adjustment* adjustments, const u32* masks, const TokenHistory* histories,
       const Bias* biases, const int* sampled_ids, int vocab_size) {
  await_inputs();
  const Adjustment adjustment = adjustments[blockIdx.x];
  float* logits = adjustment.adjusted;
  set_columns(logits, vocab_size, [&](int token) {
    const bool is_allowed = adjustment.mask_start < 0 || masks[adjustment.mask_start + token / 32] >> token % 32 & 1;
    const float bias = token == adjustment.initial_bias.token ? adjustment.initial_bias.value : 0.0f;
    return is_allowed ? adjustment.logits[token] + bias : NEGATIVE_INFINITY;
  });
  __syncthreads();

  const int pending_token = adjustment.pending_draw < 0 ? -1 : sampled_ids[adjustment.pending_draw];
  const auto penalize = [&](TokenHistory history) {
    if (history.token == pending_token)
      history = {history.token, history.reply_count + 1, adjustment.is_pending_recent};
    float logit = logits[history.token];
    if (history.is_recent) logit = logit > 0 ? logit / adjustment.repeat_penalty : logit * adjustment.repeat_penalty;
    const float presence = adjustment.presence_penalty * min(history.reply_count, 1);
    logits[history.token] = logit - (presence + adjustment.frequency_penalty * history.reply_count);
  };
  float pending_count = 0;
  for (int index = adjustment.history_start + threadIdx.x; index < adjustment.history_end; index += blockDim.x) {
    penalize(histories[index]);
    pending_count += histories[index].token == pending_token;
  }
  if (reduce_block<Sum>(pending_count) == 0 && pending_token >= 0 && threadIdx.x == 0) penalize({pending_token, 0, 0});
  __syncthreads();
  for (int index = adjustment.biases_start + threadIdx.x; index < adjustment.biases_end; index += blockDim.x) {
    logits[biases[index].token] += biases[index].value;
  }
}

// Returns the token of a draw. `candidates` has room for a key of each token, if the draw has a filter.
INLINE int draw_token(const Draw& draw, const LogitRow& row, u64* candidates) {
  if (draw.is_greedy || get_logit(row.max_key) == NEGATIVE_INFINITY) return get_token(row.max_key);
  // Without a logit, a key orders by token id alone.
  const auto get_chunk = [&](int chunk) {
    const ChunkSummary summary = row.summaries[chunk];
    return MeasuredKey{u32(~chunk), u64(summary.total * row.get_weight(summary.max_key) * UNIT_WEIGHT)};
  };
  const KeyStatistics chunks = measure_items(row.chunk_count, get_chunk);
  const bool is_sorted = draw.top_k > 0 || draw.top_p < 1;
  if (!is_sorted && draw.min_p == 0) {
    const u64 target = draw.uniform * chunks.sum;
    const MeasuredKey chunk = select_item(row.chunk_count, get_chunk, chunks, target);
    const auto get_item = [&](int index) {
      const u64 key = row.get_key(get_token(chunk.key) * LOGIT_CHUNK_SIZE + index);
      return MeasuredKey{u32(key), row.get_fixed_weight(key)};
    };
    const KeyStatistics tokens = measure_items(LOGIT_CHUNK_SIZE, get_item);
    // Each of the chunk's weights may round to zero, although their sum does not.
    if (tokens.sum == 0) return get_token(row.summaries[get_token(chunk.key)].max_key);
    return get_token(select_item(LOGIT_CHUNK_SIZE, get_item, tokens, target - chunk.measure).key);
  }

  // All tokens lighter than `(1 - top_p) * total / vocab_size` together weigh less than what the nucleus leaves out.
  const float min_weight = draw.top_p < 1 ? (1 - draw.top_p) * (chunks.sum / UNIT_WEIGHT) / row.vocab_size : draw.min_p;
  const float min_logit = get_logit(row.max_key) + logf(0.5f * min_weight) / row.inverse_temperature;
  const u64 bound = draw.top_k > 0 ? row.get_top_k_bound(draw.top_k) : make_key(min_logit, -1) - (1ull << 32);
  const int count = row.collect_candidates(candidates, bound);

  u64 min_key = 0, total = chunks.sum;
  const auto get_weighted = [&](int index) {
    const u64 key = candidates[index];
    return MeasuredKey{key, key >= min_key ? row.get_fixed_weight(key) : 0};
  };
  if (draw.top_k > 0 && draw.top_k < count) {
    const auto get_counted = [&](int index) { return MeasuredKey{candidates[index], 1}; };
    min_key = select_item(count, get_counted, measure_items(count, get_counted), draw.top_k - 1).key;
  }
  if (draw.top_p < 1) {
    const KeyStatistics weighted = measure_items(count, get_weighted);
    if (draw.top_k > 0) total = weighted.sum;
    // The nucleus ends with the first token at which the running sum reaches `top_p * total`.
    const u64 threshold = double(draw.top_p) * total;
    min_key = select_item(count, get_weighted, weighted, max_u64(threshold, 1) - 1).key;
  }
  const auto get_kept = [&](int index) {
    const MeasuredKey item = get_weighted(index);
    return MeasuredKey{is_sorted ? item.key : u32(item.key), row.get_weight(item.key) >= draw.min_p ? item.measure : 0};
  };
  const KeyStatistics kept = measure_items(count, get_kept);
  return get_token(select_item(count, get_kept, kept, draw.uniform * kept.sum).key);
}

KERNEL(sample, LOGIT_THREADS, float* readings, const Draw* draws, const ChunkSummary* summaries, u64* candidates,
       int vocab_size, int* sampled_ids) {
  await_inputs();
  const Draw draw = draws[blockIdx.x];
  const LogitRow row(draw.logits, summaries, vocab_size, draw.inverse_temperature);
  const int token = draw_token(draw, row, row_of(candidates, blockIdx.x, vocab_size));
  if (threadIdx.x == 0) readings[draw.output_index] = sampled_ids[blockIdx.x] = token;
}

KERNEL(reduce_logits, LOGIT_THREADS, float* readings, const Reduction* reductions, const ChunkSummary* summaries,
       u64* candidates, int vocab_size) {
  await_inputs();
  const Reduction reduction = reductions[blockIdx.x];
  const LogitRow row(reduction.logits, summaries, vocab_size, 1);
  float total = 0, moment = 0;
  for (int chunk = threadIdx.x; chunk < row.chunk_count; chunk += LOGIT_THREADS) {
    const ChunkSummary summary = row.summaries[chunk];
    const float factor = row.get_weight(summary.max_key);
    total += factor * summary.total;
    moment += factor > 0 ? factor * (summary.moment + row.get_exponent(summary.max_key) * summary.total) : 0.0f;
  }
  total = reduce_block<Sum>(total);
  moment = reduce_block<Sum>(moment);
  const auto get_logprob = [&](float logit) { return logit - get_logit(row.max_key) - logf(total); };
  float* out = readings + reduction.output_index;
  if (threadIdx.x == 0) {
    const int token = reduction.token < 0 ? int(readings[~reduction.token]) : reduction.token;
    out[0] = get_logprob(row.logits[min(max(token, 0), vocab_size - 1)]);
    out[1] = logf(total) - moment / total;
  }
  if (reduction.top_k == 0) return;

  candidates = row_of(candidates, blockIdx.x, vocab_size);
  const int count = row.collect_candidates(candidates, row.get_top_k_bound(reduction.top_k));
  u64 previous_key = ~0ull;
  for (int rank = 0; rank < reduction.top_k; rank++) {
    const auto get_remaining = [&](int index) {
      return MeasuredKey{candidates[index], candidates[index] < previous_key};
    };
    previous_key = measure_items(count, get_remaining).high;
    if (threadIdx.x > 0) continue;
    out[2 + 2 * rank] = rank < count ? get_token(previous_key) : -1;
    out[3 + 2 * rank] = rank < count ? get_logprob(get_logit(previous_key)) : 0.0f;
  }
}
