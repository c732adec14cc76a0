// Edits and reads. A block takes one chain of them, from `bounds[block]` to `bounds[block + 1]`, in order.

enum EditKind { ADD, ABLATE, CAP };
enum ReadKind { NORM, COSINE, ATTENTION_ENTROPY, ATTENTION_PAGES, SUM, UNIT_SUM };

struct Edit {
  const float* direction;
  int row, kind;
  float amount, limit;
};

struct Read {
  const float* direction;
  int row, kind, at, count;
};

// Calls `apply` with each record of this block's chain. The first is loaded while the previous kernel still runs.
template <class Record, class Apply>
INLINE void for_each_record(const Record* records, const int* bounds, Apply apply) {
  const int first = bounds[blockIdx.x], end = bounds[blockIdx.x + 1];
  Record record = records[first < end ? first : 0];
  await_inputs();
  for (int index = first; index < end; index++) {
    apply(record);
    if (index + 1 < end) record = records[index + 1];
  }
}

KERNEL(edit, 1024, float* hidden, const Edit* edits, const int* bounds, int width) {
  for_each_record(edits, bounds, [&](const Edit& edit) {
    float *row = row_of(hidden, edit.row, width), push = edit.amount;
    if (edit.kind != ADD) {
      const float projection = dot(row, edit.direction, width);
      push *= edit.kind == ABLATE ? -projection : -fmaxf(projection - edit.limit, 0);
    }
    set_columns(row, width, [&](int column) { return row[column] + push * edit.direction[column]; });
  });
}

INLINE float mean(const float* values, int count) {
  float sum = 0;
  _Pragma("unroll 8") for (int index = 0; index < count; index++) sum += values[index];
  return sum / count;
}

KERNEL(observe, 1024, float* readings, const Read* reads, const int* bounds, const float* hidden, int width,
       const float* notes, int notes_per_row, int heads) {
  for_each_record(reads, bounds, [&](const Read& read) {
    const float *row = row_of(hidden, read.row, width), *noted = row_of(notes, read.row, notes_per_row * heads);
    float* out = readings + read.at;
    const bool needs_norm = read.kind == NORM || read.kind == COSINE || read.kind == UNIT_SUM;
    const float norm = needs_norm ? sqrtf(dot(row, row, width)) : 1.0f;
    const float projection = read.kind == COSINE ? dot(row, read.direction, width) : 0.0f;
    set_columns(out, read.count, [&](int column) {
      switch (read.kind) {
        case NORM:
          return norm;
        case COSINE:
          return projection / norm;
        case ATTENTION_ENTROPY:
          return mean(noted, heads);
        case ATTENTION_PAGES:
          return out[column] + mean(noted + (1 + column) * heads, heads);
        default:
          return out[column] + row[column] / norm;
      }
    });
    __syncthreads();
  });
}
