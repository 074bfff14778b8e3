// Runs a grid on the host. Each thread of a block is a fiber that runs until it has to wait, and
// each warp runs as far as it can before the next one starts. That is as far from lockstep as a GPU
// may ever be, so a missing barrier shows in at least one of the orders.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <cuda_runtime.h>
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "sanitizer.h"
#include "settings.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

constexpr size_t kSharedCapacity = 256 << 10, kSharedGuard = 1 << 10;

namespace torchops::cuda {
alignas(16) unsigned char shared_bytes[kSharedCapacity + kSharedGuard];
}

namespace emulator {

Settings settings;

namespace {

constexpr unsigned kWarpSize = 32, kMaxThreads = 1024;
constexpr size_t kStackBytes = 128 << 10, kSharedWithoutOptIn = 48 << 10;
constexpr unsigned char kPoison = 0xff;  // NaN as a float, -1 as an integer

enum class State { kReady, kAtWarpExchange, kAtBarrier, kDone };

struct Fiber {
  jmp_buf context;
  std::unique_ptr<char[]> stack;  // null until first used, and again after a failure
  State state;
  int line;            // where it waits
  unsigned exchanges;  // how many it has joined
};

struct Failure {
  std::string message;
};

std::mutex running;
Fiber fibers[kMaxThreads];
uint64_t published[2][kMaxThreads];  // two rounds: a lane may publish again before all have read
jmp_buf scheduler;
Stack scheduler_stack;
const std::function<void()>* thread_body;
std::string failed_assertion;
std::map<const void*, size_t> shared_allowance;
std::minstd_rand shuffler;
thread_local std::string last_error;

EMULATOR_ABANDONED_FRAME void leave_fiber() {
  departing_for(scheduler_stack);
  jump(scheduler);
}

void wait(State state, int line) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  fiber.line = line;
  if (!_setjmp(fiber.context)) leave_fiber();
  arrived_from(&scheduler_stack);
}

void fiber_main() {
  arrived_from(&scheduler_stack);
  for (;;) {
    (*thread_body)();
    wait(State::kDone, 0);
  }
}

// ucontext only gives a fiber its stack. Switches use _longjmp, which makes no system call.
EMULATOR_ABANDONED_FRAME void enter(Fiber& fiber) {
  const bool started = fiber.stack != nullptr;
  if (!started) fiber.stack.reset(new char[kStackBytes]);
  departing_for({fiber.stack.get(), kStackBytes});
  if (started) jump(fiber.context);
  static ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = fiber.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&start, fiber_main, 0);
  setcontext(&start);
  std::abort();
}

[[gnu::noinline]] void resume(unsigned thread) {
  threadIdx = thread;
  if (!_setjmp(scheduler)) enter(fibers[thread]);
  arrived_from(nullptr);
  if (!failed_assertion.empty()) throw Failure{std::exchange(failed_assertion, {})};
}

std::vector<unsigned> in_order(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  if (settings.order == kDescending) std::reverse(order.begin(), order.end());
  if (settings.order == kShuffled) std::shuffle(order.begin(), order.end(), shuffler);
  return order;
}

// Wakes the threads if any is in `state`; then all of them must be, at the same line.
bool release(unsigned first, unsigned last, State state, const char* what) {
  const auto waits = [&](const Fiber& fiber) { return fiber.state == state; };
  const Fiber* found = std::find_if(fibers + first, fibers + last, waits);
  if (found == fibers + last) return false;
  const int line = found->line;
  for (unsigned thread = first; thread < last; ++thread) {
    if (!waits(fibers[thread]) || fibers[thread].line != line) {
      throw Failure{"thread " + std::to_string(thread) + " misses the " + what + " at line " +
                    std::to_string(line)};
    }
    fibers[thread].state = State::kReady;
  }
  return true;
}

void run_threads() {
  for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread].exchanges = 0;
  const std::vector<unsigned> lanes = in_order(kWarpSize);
  do {
    for (const unsigned warp : in_order(blockDim.x / kWarpSize)) {
      const unsigned first = warp * kWarpSize;
      do {
        for (const unsigned lane : lanes) resume(first + lane);
      } while (release(first, first + kWarpSize, State::kAtWarpExchange, "warp exchange"));
    }
  } while (release(0, blockDim.x, State::kAtBarrier, "barrier"));
}

void run_block(size_t shared_bytes) {
  unsigned char* shared = torchops::cuda::shared_bytes;
  std::fill_n(shared, shared_bytes + kSharedGuard, kPoison);
  {
    const OutOfBounds guard(shared + shared_bytes, kSharedGuard);
    run_threads();
  }
  if (std::count(shared + shared_bytes, shared + shared_bytes + kSharedGuard, kPoison) !=
      kSharedGuard) {
    throw Failure{"a write past the end of shared memory"};
  }
}

cudaError_t fail(std::string message) {
  last_error = std::move(message);
  return cudaErrorLaunchFailure;
}

[[noreturn]] void fail_in_kernel(const char* message) {
  failed_assertion = message;
  leave_fiber();
  std::abort();
}

}  // namespace

void block_barrier(int line) { wait(State::kAtBarrier, line); }

const uint64_t* warp_exchange(unsigned mask, uint64_t value, int line) {
  if (mask != 0xffffffff) fail_in_kernel("only whole warps may exchange");
  uint64_t* round = published[fibers[threadIdx.x].exchanges++ % 2];
  round[threadIdx.x] = value;
  wait(State::kAtWarpExchange, line);
  return round + threadIdx.x / kWarpSize * kWarpSize;
}

cudaError_t allow_shared_memory(const void* kernel, int bytes) {
  const std::lock_guard lock(running);
  if (bytes > settings.shared_bytes) return fail("more shared memory than the GPU has");
  shared_allowance[kernel] = bytes;
  return cudaSuccess;
}

cudaError_t run_grid(const void* kernel, dim3 grid, dim3 block, size_t shared_bytes,
                     const std::function<void()>& thread) {
  const std::lock_guard lock(running);
  if (grid.x == 0 || grid.x > static_cast<unsigned>(settings.grid_blocks)) {
    return fail("a grid of " + std::to_string(grid.x) + " blocks");
  }
  if (block.x == 0 || block.x > kMaxThreads || block.x % kWarpSize) {
    return fail("a block of " + std::to_string(block.x) + " threads");
  }
  const size_t allowed = std::max(kSharedWithoutOptIn, shared_allowance[kernel]);
  if (shared_bytes > std::min<size_t>({allowed, kSharedCapacity, size_t(settings.shared_bytes)})) {
    return fail(std::to_string(shared_bytes) + " bytes of shared memory");
  }
  gridDim = grid;
  blockDim = block;
  thread_body = &thread;
  try {
    for (const unsigned index : in_order(grid.x)) {
      blockIdx = index;
      run_block(shared_bytes);
    }
  } catch (const Failure& failure) {
    for (Fiber& fiber : fibers) fiber.stack.reset();
    return fail(failure.message);
  }
  return cudaSuccess;
}

}  // namespace emulator

// The build renames the C library's assertion handler to this in kernel sources.
extern "C" [[noreturn]] void emulator_assert_fail(const char* condition, const char*, unsigned,
                                                  const char*) noexcept {
  emulator::fail_in_kernel(condition);
}

const char* cudaGetErrorString(cudaError_t) { return emulator::last_error.c_str(); }

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int /*device*/) {
  *value = which == cudaDevAttrMaxGridDimX                    ? emulator::settings.grid_blocks
           : which == cudaDevAttrMaxSharedMemoryPerBlockOptin ? emulator::settings.shared_bytes
                                                              : 2;
  return cudaSuccess;
}
