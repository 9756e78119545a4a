// The row kernels that only rearrange the heads of a token.
#pragma once

#include <cstdint>

#include "backend/rows/row_tools.h"

namespace grappe::rows {

template <class Runner>
void run(const ops::SelectColumns& op, const Launch& launch, const Runner& runner) {
  const Floats x(launch.inputs[0]);
  const Floats y(launch.outputs[0]);
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    for (int64_t part = 0; part < y.columns() / op.count; ++part)
      set_run(lanes, y, row, part * op.count, op.count,
              [&](int64_t i) { return x(row, part * op.stride + op.first + i); });
  });
}

template <class Runner>
void run(const ops::SelectColumnsBackward& backward, const Launch& launch, const Runner& runner) {
  const ops::SelectColumns op = backward.forward;
  const Floats dy(launch.inputs[0]);
  const Floats dx(launch.outputs[0]);
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    for (int64_t part = 0; part < dy.columns() / op.count; ++part) {
      set_run(lanes, dx, row, part * op.stride, op.stride, [&](int64_t i) {
        return i >= op.first && i < op.first + op.count ? dy(row, part * op.count + i - op.first)
                                                        : 0;
      });
    }
  });
}

template <class Runner>
void run(const ops::JoinLatentHeads& op, const Launch& launch, const Runner& runner) {
  const Floats q(launch.inputs[0]);
  const Floats kv(launch.inputs[1]);
  const Floats rotary_key(launch.inputs[2]);
  const Floats qkv(launch.outputs[0]);
  const int64_t size = op.head_size();
  const int64_t heads = qkv.columns() / 3 / size;
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t in_q = head * (op.plain + op.rotary);
      const int64_t in_kv = head * (op.plain + op.value);
      set_run(lanes, qkv, row, head * size, size, [&](int64_t i) {
        if (i < op.rotary) return q(row, in_q + op.plain + op.rotary_source(i));
        return i < op.rotary + op.plain ? q(row, in_q + i - op.rotary) : 0;
      });
      set_run(lanes, qkv, row, (heads + head) * size, size, [&](int64_t i) {
        if (i < op.rotary) return rotary_key(row, op.rotary_source(i));
        return i < op.rotary + op.plain ? kv(row, in_kv + i - op.rotary) : 0;
      });
      set_run(lanes, qkv, row, (2 * heads + head) * size, size,
              [&](int64_t i) { return i < op.value ? kv(row, in_kv + op.plain + i) : 0; });
    }
  });
}

template <class Runner>
void run(const ops::JoinLatentHeadsBackward& backward, const Launch& launch, const Runner& runner) {
  const ops::JoinLatentHeads op = backward.forward;
  const Floats dqkv(launch.inputs[0]);
  const Floats dq(launch.outputs[0]);
  const Floats dkv(launch.outputs[1]);
  const Floats drotary_key(launch.outputs[2]);
  const int64_t size = op.head_size();
  const int64_t heads = dqkv.columns() / 3 / size;
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    const auto from = [&](int64_t first) {
      return [=](int64_t i) { return dqkv(row, first + i); };
    };
    for (int64_t head = 0; head < heads; ++head) {
      const int64_t in_kv = head * (op.plain + op.value);
      set_run(lanes, dq, row, head * (op.plain + op.rotary), op.plain,
              from(head * size + op.rotary));
      set_run(lanes, dkv, row, in_kv, op.plain, from((heads + head) * size + op.rotary));
      set_run(lanes, dkv, row, in_kv + op.plain, op.value, from((2 * heads + head) * size));
    }
    for (int64_t i = lanes.index(); i < op.rotary; i += lanes.count()) {
      const int64_t source = op.rotary_source(i);
      float sum = 0;
      for (int64_t head = 0; head < heads; ++head) {
        dq.set(row, head * (op.plain + op.rotary) + op.plain + source, dqkv(row, head * size + i));
        sum += dqkv(row, (heads + head) * size + i);
      }
      drotary_key.set(row, source, sum);
    }
  });
}

// The queries, the keys or the values of a HeadSplit. It has `runs` runs of `width` columns, and
// each goes to equally many head groups.
struct SplitSection {
  constexpr SplitSection(const ops::HeadSplit& split, int index) {
    const Heads all = split.heads;
    const Heads own = split.local_heads();
    width = index == 0 ? own.query_columns() : own.key_columns();
    runs = index == 0 ? split.head_groups : all.key_value / own.key_value;
    groups_per_run = split.head_groups / runs;
    if (index == 0) return;
    in_whole = all.query_columns() + (index - 1) * all.key_columns();
    in_block = own.query_columns() + (index - 1) * own.key_columns();
  }

  int64_t width = 0;
  int64_t runs = 0;
  int64_t groups_per_run = 0;
  int64_t in_whole = 0;  // its first column
  int64_t in_block = 0;
};

template <class Runner>
void run(const ops::SplitHeads& op, const Launch& launch, const Runner& runner) {
  const ops::HeadSplit split = op.split;
  const Floats x(launch.inputs[0]);
  const Floats blocks(launch.outputs[0]);
  const int64_t tokens = launch.inputs[0].rows;
  runner(launch.outputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    const int64_t group = row / tokens % split.head_groups;
    const int64_t token = row % tokens;
    for (int index = 0; index < (split.has_keys ? 3 : 1); ++index) {
      const SplitSection section(split, index);
      const int64_t first = section.in_whole + group / section.groups_per_run * section.width;
      set_run(lanes, blocks, row, section.in_block, section.width,
              [&](int64_t i) { return x(token, first + i); });
    }
  });
}

template <class Runner>
void run(const ops::MergeHeads& op, const Launch& launch, const Runner& runner) {
  const ops::HeadSplit split = op.split;
  const Floats blocks(launch.inputs[0]);
  const Floats x(launch.outputs[0]);
  const int64_t tokens = launch.outputs[0].rows;
  runner(tokens, [=] GRAPPE_ROW_CODE(int64_t token, Runner::Lanes lanes) {
    for (int index = 0; index < (split.has_keys ? 3 : 1); ++index) {
      const SplitSection section(split, index);
      for (int64_t part = 0; part < section.runs; ++part) {
        const Range groups = Range{part, part + 1}.scaled(section.groups_per_run);
        set_run(lanes, x, token, section.in_whole + part * section.width, section.width,
                [&](int64_t i) {
                  float sum = 0;
                  for (int64_t first = 0; first < split.degree; first += split.head_groups) {
                    for (int64_t group = groups.begin; group < groups.end; ++group)
                      sum += blocks((first + group) * tokens + token, section.in_block + i);
                  }
                  return sum;
                });
      }
    }
  });
}

template <class Runner>
void run(const ops::SplitQueryGates& op, const Launch& launch, const Runner& runner) {
  const Floats projected(launch.inputs[0]);
  const Floats qkv(launch.outputs[0]);
  const Floats gates(launch.outputs[1]);
  const int64_t size = op.heads.size;
  const int64_t queries = op.heads.query_columns();
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    const auto copy = [&](Floats to, int64_t first, int64_t count, int64_t source) {
      set_run(lanes, to, row, first, count, [&](int64_t i) { return projected(row, source + i); });
    };
    for (int64_t first = 0; first < queries; first += size) {
      copy(qkv, first, size, 2 * first);
      copy(gates, first, size, 2 * first + size);
    }
    copy(qkv, queries, qkv.columns() - queries, 2 * queries);
  });
}

template <class Runner>
void run(const ops::SplitQueryGatesBackward& op, const Launch& launch, const Runner& runner) {
  const Floats dqkv(launch.inputs[0]);
  const Floats dgates(launch.inputs[1]);
  const Floats dprojected(launch.outputs[0]);
  const int64_t size = op.heads.size;
  const int64_t queries = op.heads.query_columns();
  runner(launch.inputs[0].rows, [=] GRAPPE_ROW_CODE(int64_t row, Runner::Lanes lanes) {
    const auto copy = [&](Floats from, int64_t first, int64_t count, int64_t target) {
      set_run(lanes, dprojected, row, target, count,
              [&](int64_t i) { return from(row, first + i); });
    };
    for (int64_t first = 0; first < queries; first += size) {
      copy(dqkv, first, size, 2 * first);
      copy(dgates, first, size, 2 * first + size);
    }
    copy(dqkv, queries, dqkv.columns() - queries, 2 * queries);
  });
}

}  // namespace grappe::rows
