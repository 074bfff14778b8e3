// What the LSTM's two passes share: the saved layout, and the division of work between threads.
//
// Both walk through time in chunks of rows. Products that do not depend on the
// recurrence are done once per chunk, while its rows are in cache. No sum is ever split between
// threads, so the bits do not depend on their number.
#pragma once

#include "core/notes.h"
#include "ops/lstm/costs.h"
#include "ops/lstm/cpu/weight.h"

namespace torchops::TORCHOPS_TARGET {

inline int64_t chunk_capacity(const LstmSizes& sizes, const LstmSchedule& schedule, int64_t rows) {
  return std::min(schedule.rows(), std::max(rows, sizes.batch));
}

inline cpu::Range rows_of(const LstmSchedule& schedule, cpu::Range steps) {
  return {schedule.first_row(steps.begin), schedule.first_row(steps.end)};
}

// A group is one vector's worth of hidden units. Its record holds five vectors: the activated
// i, f, g and o, and the incoming c. Records are ordered by step, group and rank, as they are
// visited. After them comes the matrix of every row's incoming h.
template <class T>
struct SavedRows {
  static constexpr int64_t kRecordSize = 5 * kLanes<std::remove_const_t<T>>;

  const LstmSizes& sizes;
  const LstmSchedule& schedule;
  T* data;

  T* record(int64_t step, int64_t group, int64_t rank) const {
    return data + schedule.first_row(step) * 5 * sizes.padded_hidden() +
           (group * schedule.alive(step) + rank) * kRecordSize;
  }
  T* incoming_h(int64_t step) const {
    return data + schedule.rows() * 5 * sizes.padded_hidden() +
           schedule.first_row(step) * sizes.padded_output();
  }
};

// One of `count` equal shares.
struct Share {
  int64_t index, count;

  cpu::Range of(int64_t size) const { return cpu::split(size, count, index); }
  cpu::Range of(cpu::Range range) const {
    const auto [begin, end] = of(range.size());
    return {range.begin + begin, range.begin + end};
  }
};

// The columns that a range of blocks, each `width` wide, covers of `total`.
inline cpu::Range columns_of(cpu::Range blocks, int64_t width, int64_t total) {
  return {std::min(blocks.begin * width, total), std::min(blocks.end * width, total)};
}

// Copies some columns of a row. A null source stands for zeros.
template <class S, class Target = S>
TORCHOPS_INLINE void copy_columns(const S* source, cpu::Range columns, Target* target) {
  using T = Compute<S>;
  for (int64_t c = columns.begin; c < columns.end; c += kLanes<T>) {
    const int64_t left = columns.end - c;
    store_first(target + c, source ? load_first(source + c, left) : Vec<T>{}, left);
  }
}

template <class T>
TORCHOPS_INLINE void add_columns(const T* source, cpu::Range columns, T* target, T factor = 1) {
  for (int64_t c = columns.begin; c < columns.end; c += kLanes<T>) {
    const int64_t left = columns.end - c;
    store_first(target + c, load_first(target + c, left) + factor * load_first(source + c, left),
                left);
  }
}

template <class T>
TORCHOPS_INLINE void scale_columns(const T* factors, cpu::Range columns, T* target) {
  for (int64_t c = columns.begin; c < columns.end; c += kLanes<T>) {
    const int64_t left = columns.end - c;
    store_first(target + c, load_first(target + c, left) * load_first(factors + c, left), left);
  }
}

// Finds one direction's steps in the padded or packed arrays of a layer.
struct Places {
  const LstmSizes& sizes;
  const LstmSchedule& schedule;
  bool reverse;

  template <class T>
  T* input(FrameArray<T> array, int64_t step, int64_t rank) const {
    return row(array, sizes.packed_input, step, rank);
  }
  template <class T>
  T* result(FrameArray<T> array, int64_t step, int64_t rank) const {
    return row(array, sizes.packed_results, step, rank);
  }
  template <class T>
  T* row(FrameArray<T> array, bool packed, int64_t step, int64_t rank) const {
    if (packed) return array.row(schedule.place(step, rank, reverse), 0);
    return array.row(schedule.frame(step, rank, reverse), schedule.sequence(rank));
  }
};

template <class T>
void zero_padding(const LstmSizes& sizes, const LstmSchedule& schedule, FrameArray<T> array,
                  int64_t width, Share share) {
  if (!array.data || schedule.rows() == sizes.frames * sizes.batch) return;
  const auto [begin, end] = share.of(sizes.frames);
  for (int64_t t = begin; t < end; ++t) {
    for (int64_t b = 0; b < sizes.batch; ++b) {
      if (!schedule.is_live(t, b)) copy_columns<T>(nullptr, {0, width}, array.row(t, b));
    }
  }
}

// A direction's threads take shards of the batch, which each stream all the weights and never wait
// for one another; or slices of the weights, and meet after every stage of every step; or both.
struct Division {
  int64_t shards, slices;
};

// Threads go to directions first.
template <class T>
class Team {
 public:
  Team(const LstmSizes& sizes, const LstmSchedule& schedule, Form form, bool is_forward)
      : sizes_(sizes), schedule_(schedule), is_forward_(is_forward), directions_(sizes.directions) {
    const int64_t weights = 4 * sizes.hidden * (sizes.input + sizes.output);
    const double products = static_cast<double>(weights) * directions_ * (schedule.rows() + 8);
    threads_ = cpu::threads_for(std::min(products, 1e18), lstm_costs.products_per_thread);
    if (form == Form::kInPlace) {  // more threads bring more cache, which pays before their FMAs do
      const int64_t bytes = weights * sizeof(T) * (sizes.is_stacked ? 2 : directions_);
      threads_ = std::max(threads_, cpu::threads_for(bytes, lstm_costs.bytes_per_slice));
    }
    per_direction_ = std::max<int64_t>(threads_ / directions_, 1);
    // Going forward, thick slices beat shards: each weight is read by one thread, which packed it.
    const int64_t recurrent_bytes = 4 * sizes.hidden * sizes.output * sizeof(T);
    const bool is_thick = recurrent_bytes >= per_direction_ * lstm_costs.bytes_per_slice;
    only_slices_ = form == Form::kInPlace || (is_forward && is_thick);
  }

  int64_t per_direction() const { return per_direction_; }

  // For the steps from this one on. As sequences end, slices take over from shards.
  Division division_at(int64_t step) const {
    if (only_slices_) return {1, per_direction_};
    const int64_t ranks = schedule_.alive(step);
    const int64_t panels = ceil_div(sizes_.hidden, is_forward_ ? kLanes<T> : kPanelWidth<T>);
    const auto cycles = [&](int64_t slices) {
      const double vectors = 1.0 * ceil_div(panels, slices) / panels * sizes_.hidden / kLanes<T>;
      const double products = 4 * vectors * sizes_.output, bytes = products * kVectorBytes;
      const double streaming =
          bytes / (bytes > lstm_costs.bytes_per_slice ? lstm_costs.far_bytes_per_cycle
                                                      : lstm_costs.near_bytes_per_cycle);
      const int64_t rows = ceil_div(ranks, per_direction_ / slices);
      return std::max(rows * products / 2, streaming) + rows * vectors * lstm_costs.gates +
             (slices > 1) * (is_forward_ ? 1 : 2) * lstm_costs.meeting;
    };
    int64_t best = 1;
    for (int64_t slices = 2; slices <= std::min(per_direction_, panels); ++slices) {
      if (cycles(slices) < cycles(best)) best = slices;
    }
    return {std::clamp<int64_t>(ranks, 1, per_direction_ / best), best};
  }

  // Notes the plan: the form of the weights, and how the first step is divided.
  void note_plan(Form form) const {
    note([&] {
      const auto [shards, slices] = schedule_.steps() ? division_at(0) : Division{1, 1};
      std::string words = form == Form::kInPlace  ? "in place"
                          : form == Form::kPacked ? "packed"
                                                  : "bfloat16 pairs";
      if (shards > 1) words.append(" by shards");
      if (slices > 1) words.append(" by slices");
      return words;
    });
  }

  // Calls pass(team) once for all directions; or, when each has just one thread, once for each with
  // a team of its own, so that they never wait for one another.
  template <class Pass>
  void launch(Pass pass) const {
    if (per_direction_ > 1) return pass(*this);
    cpu::parallel_tasks(directions_, threads_, [&](int64_t direction) {
      Team alone = *this;
      alone.first_direction_ = direction;
      alone.directions_ = alone.threads_ = 1;
      pass(alone);
    });
  }

  // Calls work(direction) on this thread.
  template <class Work>
  void for_each_direction(Work work) const {
    for (int64_t d = 0; d < directions_; ++d) work(first_direction_ + d);
  }

  // Calls work(direction, share) on every thread.
  template <class Work>
  void share_out(Work work) const {
    cpu::parallel_tasks(directions_ * per_direction_, threads_, [&](int64_t task) {
      work(first_direction_ + task / per_direction_, Share{task % per_direction_, per_direction_});
    });
  }

  // Calls work(direction, step, stage, ranks, slice) for each of `stages` stages of each step.
  template <class Work>
  void run_steps(cpu::Range steps, bool backwards, int stages, Work work) const {
    const Division division = division_at(steps.begin);
    const int64_t shards = division.shards, slices = division.slices;
    const auto run = [&](int64_t task, int64_t tick) {
      const int64_t step = backwards ? steps.end - 1 - tick / stages : steps.begin + tick / stages;
      const Share shard{task / slices % shards, shards};
      cpu::Range ranks = shard.of(schedule_.alive(steps.begin));
      ranks.end = std::min(ranks.end, schedule_.alive(step));
      if (ranks.size() <= 0) return;
      work(first_direction_ + task / slices / shards, step, tick % stages, ranks,
           Share{task % slices, slices});
    };
    const int64_t tasks = directions_ * shards * slices, ticks = steps.size() * stages;
    if (slices == 1) {
      cpu::parallel_tasks(tasks, threads_, [&](int64_t task) {
        for (int64_t tick = 0; tick < ticks; ++tick) run(task, tick);
      });
    } else {
      for (int64_t tick = 0; tick < ticks; ++tick) {
        cpu::parallel_tasks(tasks, threads_, [&](int64_t task) { run(task, tick); });
      }
    }
  }

 private:
  const LstmSizes& sizes_;
  const LstmSchedule& schedule_;
  bool is_forward_, only_slices_;
  int64_t first_direction_ = 0, directions_, threads_, per_direction_;
};

}  // namespace torchops::TORCHOPS_TARGET
