// What the LSTM's two passes share: the saved layout, and the division of work between threads.
//
// Both walk through time in chunks of a few hundred rows. Products that do not depend on the
// recurrence are done once per chunk, while its rows are in cache. No sum is ever split between
// threads, so the bits do not depend on their number.
#pragma once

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
TORCHOPS_INLINE void add_columns(const T* source, cpu::Range columns, T* target) {
  for (int64_t c = columns.begin; c < columns.end; c += kLanes<T>) {
    const int64_t left = columns.end - c;
    store_first(target + c, load_first(target + c, left) + load_first(source + c, left), left);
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

// Threads go to directions first. A direction's then take shards of the batch, which each stream
// all the weights and never wait for one another; or slices of the weights, and meet after every
// stage of every step; or both.
class Team {
 public:
  template <class T>
  static Team of(const LstmSizes& sizes, const LstmSchedule& schedule, Form form, bool is_forward) {
    Team team(schedule, sizes.directions);
    const int64_t weights = 4 * sizes.hidden * (sizes.input + sizes.output);
    const double products = 1.0 * weights * sizes.directions * (schedule.rows() + 8);
    team.threads_ = cpu::threads_for(std::min(products, 1e18), kProductsPerThread);
    if (form == Form::kInPlace) {  // more threads bring more cache, which pays before their FMAs do
      const int64_t bytes = weights * sizeof(T) * (sizes.is_stacked ? 2 : sizes.directions);
      team.threads_ = std::max(team.threads_, cpu::threads_for(bytes, kBytesPerSlice));
    }
    const int64_t threads = team.per_direction_ = std::max<int64_t>(team.threads_ / sizes.directions, 1);
    // Going forward, thick slices beat shards: each weight is read by one thread, which packed it.
    const int64_t recurrent_bytes = 4 * sizes.hidden * sizes.output * sizeof(T);
    const bool is_thick = recurrent_bytes >= threads * kBytesPerSlice;
    team.slices_ = form == Form::kInPlace || (is_forward && is_thick)
                       ? threads
                       : quickest_slices<T>(sizes, threads, is_forward);
    team.shards_ = std::clamp<int64_t>(sizes.batch, 1, threads / team.slices_);
    return team;
  }

  int64_t per_direction() const { return per_direction_; }
  int64_t shards() const { return shards_; }
  int64_t slices() const { return slices_; }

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
    const auto run = [&](int64_t task, int64_t tick) {
      const int64_t step = backwards ? steps.end - 1 - tick / stages : steps.begin + tick / stages;
      const Share shard{task / slices_ % shards_, shards_};
      cpu::Range ranks = shard.of(schedule_.alive(steps.begin));
      ranks.end = std::min(ranks.end, schedule_.alive(step));
      if (ranks.size() <= 0) return;
      work(first_direction_ + task / slices_ / shards_, step, tick % stages, ranks,
           Share{task % slices_, slices_});
    };
    const int64_t tasks = directions_ * shards_ * slices_, ticks = steps.size() * stages;
    if (slices_ == 1) {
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
  static constexpr int64_t kProductsPerThread = 1 << 20, kBytesPerSlice = 384 << 10;
  static constexpr double kMeetingCycles = 1e4, kGateCycles = 60;  // the second for a vector
  static constexpr double kNearBytesPerCycle = 32, kFarBytesPerCycle = 12;

  Team(const LstmSchedule& schedule, int64_t directions)
      : schedule_(schedule), directions_(directions) {}

  // The number of slices that gives a step the fewest cycles, when the other threads take shards.
  template <class T>
  static int64_t quickest_slices(const LstmSizes& sizes, int64_t threads, bool is_forward) {
    const int64_t panels = ceil_div(sizes.hidden, is_forward ? kLanes<T> : kPanelWidth<T>);
    const auto cycles = [&](int64_t slices) {
      const double vectors = 1.0 * ceil_div(panels, slices) / panels * sizes.hidden / kLanes<T>;
      const double products = 4 * vectors * sizes.output, bytes = products * kVectorBytes;
      const double streaming =
          bytes / (bytes > kBytesPerSlice ? kFarBytesPerCycle : kNearBytesPerCycle);
      const int64_t rows = ceil_div(sizes.batch, threads / slices);
      return std::max(rows * products / 2, streaming) + rows * vectors * kGateCycles +
             (slices > 1) * (is_forward ? 1 : 2) * kMeetingCycles;
    };
    int64_t best = 1;
    for (int64_t slices = 2; slices <= std::min(threads, panels); ++slices) {
      if (cycles(slices) < cycles(best)) best = slices;
    }
    return best;
  }

  const LstmSchedule& schedule_;
  int64_t first_direction_ = 0, directions_;
  int64_t threads_ = 1, per_direction_ = 1, shards_ = 1, slices_ = 1;
};

}  // namespace torchops::TORCHOPS_TARGET
