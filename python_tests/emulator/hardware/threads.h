// A block's threads as coroutines. A warp runs as far as it can before the next one starts, which is the worst
// schedule for a missing barrier. A block in which no thread can go on is reported as a deadlock.
#pragma once

#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <stdexcept>
#include <vector>

struct Index {
  unsigned x;
};
inline Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// Asynchronous work is done as late as the hardware may do it: when its thread waits for it.
struct Deferred {
  std::deque<std::vector<std::function<void()>>> batches{1};

  void add(std::function<void()> work) { batches.back().push_back(std::move(work)); }
  void commit() { batches.emplace_back(); }
  void finish_all_but(size_t pending) {
    for (; batches.size() > pending + 1; batches.pop_front())
      for (auto& work : batches.front()) work();
  }
};

struct Thread {
  jmp_buf paused;
  bool started = false, finished = false;
  unsigned exchanges = 0, barriers = 0;
  Deferred deferred;
};

struct Warp {
  alignas(16) char offers[2][32 * 32];  // alternate exchanges use alternate halves
  unsigned offered = 0;
};

inline struct {
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::function<void()> kernel;
  jmp_buf scheduler;
  unsigned long progress = 0, at_barrier = 0;
} block;

inline Thread& self() { return block.threads[threadIdx.x]; }

[[gnu::noinline]] inline void pause() {
  if (!_setjmp(self().paused)) _longjmp(block.scheduler, 1);
}

template <class Condition>
void wait_until(Condition condition) {
  ++block.progress;
  while (!condition()) pause();
}

// What each of the warp's 32 lanes offered.
template <class T>
const T* exchange(const T& offer) {
  static_assert(sizeof(T) <= 32);
  Warp& warp = block.warps[threadIdx.x / 32];
  const unsigned turn = ++self().exchanges;
  T* offers = reinterpret_cast<T*>(warp.offers[turn % 2]);
  offers[threadIdx.x % 32] = offer;
  ++warp.offered;
  wait_until([&] { return warp.offered >= 32 * turn; });
  return offers;
}

inline void synchronise() {
  const unsigned turn = ++self().barriers;
  ++block.at_barrier;
  wait_until([&] { return block.at_barrier >= blockDim.x * turn; });
}

inline void run_thread() {
  block.kernel();
  self().finished = true;
  ++block.progress;
  _longjmp(block.scheduler, 1);
}

[[gnu::noinline]] inline void resume(unsigned thread) {
  constexpr size_t kStackBytes = 1 << 16;
  static std::unique_ptr<char[]> stacks(new char[1024 * kStackBytes]);
  static ucontext_t start;
  threadIdx.x = thread;
  if (self().finished || _setjmp(block.scheduler)) return;
  if (self().started) _longjmp(self().paused, 1);
  self().started = true;
  if (!start.uc_stack.ss_sp) getcontext(&start);
  start.uc_stack = {&stacks[threadIdx.x * kStackBytes], 0, kStackBytes};
  makecontext(&start, run_thread, 0);
  setcontext(&start);
}

inline void run_block() {
  block.threads.assign(blockDim.x, {});
  block.warps.assign((blockDim.x + 31) / 32, {});
  block.at_barrier = 0;
  while (!std::ranges::all_of(block.threads, &Thread::finished)) {
    const auto at_start = block.progress;
    for (unsigned first = 0; first < blockDim.x; first += 32)
      for (auto seen = block.progress - 1; seen != block.progress;) {
        seen = block.progress;
        for (unsigned thread = first; thread < std::min(first + 32, blockDim.x); ++thread) resume(thread);
      }
    if (block.progress == at_start) throw std::runtime_error("deadlock");
  }
}

}  // namespace emulator
