// Runs a kernel on one CPU thread, with a fibre for each thread of a block, and watches its memory.
//
// Kernels are built with g++'s thread and undefined-behaviour sanitizers, and this file stands in
// for their run-time libraries. So it sees every access before it happens. Two accesses to one
// element race if either writes, they are not both atomic, and they come from different blocks, or
// from different threads with no barrier between them.

#include <setjmp.h>
#include <ucontext.h>

#include <cstdio>
#include <cstring>
#include <vector>

namespace {

using Word = unsigned long long;
using Entry = void (*)(void**);

constexpr int WARP = 32, MOST_THREADS = 1024, SEVERAL = -1;
constexpr size_t STACK_BYTES = 1 << 20;

enum Space { READ_ONLY, DEVICE, SHARED };
enum Kind { READ, WRITE, ATOMIC };
enum State { READY, AT_SHUFFLE, AT_BARRIER, DONE };

// Who last touched an element in one way. Phases count barriers, from 1.
struct Visit { int block, thread; unsigned phase; };
struct History { Visit by_kind[3]; };

struct Range {
  char* start;
  size_t bytes, element;
  Space space;
  std::vector<History> history;
};

struct Fibre {
  jmp_buf context;
  bool exists;
  State state;
  int line, source;
  Word given, taken;
};

alignas(16) char stacks[MOST_THREADS][STACK_BYTES];
Fibre fibres[MOST_THREADS];
jmp_buf scheduler, failure;
std::vector<Range> ranges;
Entry entry;
void** arguments;
int block, thread;
unsigned phase;
char message[200];

[[noreturn]] void fail(const char* what) {
  snprintf(message, sizeof message, "%s (block %d, thread %d)", what, block, thread);
  for (Fibre& fibre : fibres) fibre.exists = false;
  _longjmp(failure, 1);
}

void suspend(State state, int line) {
  fibres[thread].state = state;
  fibres[thread].line = line;
  if (!_setjmp(fibres[thread].context)) _longjmp(scheduler, 1);
}

void live() {
  for (;;) {
    entry(arguments);
    suspend(DONE, 0);
  }
}

// A context starts each fibre. Jumps switch between them, since they make no system call.
void resume(int number) {
  thread = number;
  if (_setjmp(scheduler)) return;
  if (fibres[thread].exists) _longjmp(fibres[thread].context, 1);
  fibres[thread].exists = true;
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {};
  start.uc_stack.ss_sp = stacks[thread];
  start.uc_stack.ss_size = STACK_BYTES;
  makecontext(&start, live, 0);
  setcontext(&start);
}

void require_together(int first, int count, const char* otherwise) {
  for (thread = first; thread < first + count; ++thread)
    if (fibres[thread].state != fibres[first].state || fibres[thread].line != fibres[first].line)
      fail(otherwise);
}

// A warp goes as far as it can before the next starts, so a missing barrier also changes results.
void run_warp(int first, int count, bool backward) {
  for (;;) {
    bool shuffles = false;
    for (int k = 0; k < count; ++k) {
      resume(first + (backward ? count - 1 - k : k));
      shuffles |= fibres[thread].state == AT_SHUFFLE;
    }
    if (!shuffles) return;
    if (count < WARP) fail("a shuffle in part of a warp");
    require_together(first, count, "a divergent shuffle");
    for (int k = first; k < first + count; ++k)
      fibres[k].taken = fibres[first + fibres[k].source].given;
  }
}

void run_block(int threads, bool backward) {
  for (Range& range : ranges)
    if (range.space == SHARED) range.history.assign(range.history.size(), {});
  const int warps = (threads + WARP - 1) / WARP;
  do {
    ++phase;
    for (int k = 0; k < warps; ++k) {
      const int first = WARP * (backward ? warps - 1 - k : k);
      run_warp(first, threads - first < WARP ? threads - first : WARP, backward);
    }
    require_together(0, threads, "a divergent barrier");
  } while (fibres[0].state != DONE);
}

void visit(History& history, Kind kind, Space space) {
  const bool written = history.by_kind[WRITE].phase || history.by_kind[ATOMIC].phase;
  if (space == SHARED && kind != WRITE && !written) fail("a read of unwritten shared memory");
  for (Kind other : {READ, WRITE, ATOMIC}) {
    const Visit& last = history.by_kind[other];
    const bool unordered = last.block != block || (last.phase == phase && last.thread != thread);
    if (last.phase && unordered && (other != kind || kind == WRITE)) fail("a data race");
  }
  Visit& last = history.by_kind[kind];
  if (last.phase && last.block != block) last.block = SEVERAL;
  else last = {block, last.phase == phase && last.thread != thread ? SEVERAL : thread, phase};
}

void access(void* address, size_t bytes, Kind kind) {
  char* place = static_cast<char*>(address);
  if (size_t(place - stacks[thread]) < STACK_BYTES) return;
  for (Range& range : ranges) {
    const size_t offset = place - range.start;
    // An atomic on a narrow element takes the whole word that holds it.
    const size_t needed = kind == ATOMIC && range.element < 4 ? 1 : bytes;
    if (offset >= range.bytes || needed > range.bytes - offset) continue;
    if (range.space == READ_ONLY) return kind == READ ? void() : fail("a write to read-only memory");
    for (size_t at = offset; at < offset + bytes && at < range.bytes; at += range.element)
      visit(range.history[at / range.element], kind, range.space);
    return;
  }
  fail(kind == READ ? "a read out of bounds" : "a write out of bounds");
}

}  // namespace

extern "C" {

// Let the next launch touch this memory.
void machine_allow(char* start, size_t bytes, size_t element, Space space) {
  const size_t watched = space == READ_ONLY ? 0 : bytes / element;
  ranges.push_back({start, bytes, element, space, std::vector<History>(watched)});
}

// Returns what went wrong, or an empty string.
const char* machine_launch(Entry kernel, void** given, int blocks, int threads, bool backward) {
  entry = kernel, arguments = given, phase = 0, message[0] = 0;
  if (!_setjmp(failure))
    for (int k = 0; k < blocks; ++k) {
      block = backward ? blocks - 1 - k : k;
      run_block(threads, backward);
    }
  ranges.clear();
  return message;
}

struct Index { unsigned x; };
Index machine_thread() { return {unsigned(thread)}; }
Index machine_block() { return {unsigned(block)}; }
void machine_barrier(int line) { suspend(AT_BARRIER, line); }
void machine_atomic(void* place, size_t bytes) { access(place, bytes, ATOMIC); }

Word machine_shuffle(unsigned mask, Word word, int lane, int line) {
  if (mask != ~0u || lane < 0 || lane >= WARP) fail("a shuffle in part of a warp");
  fibres[thread].given = word;
  fibres[thread].source = lane;
  suspend(AT_SHUFFLE, line);
  return fibres[thread].taken;
}

#define WATCH(n)                                                           \
  void __tsan_read##n(void* place) { access(place, n, READ); }             \
  void __tsan_write##n(void* place) { access(place, n, WRITE); }           \
  void __tsan_volatile_read##n(void* place) { access(place, n, ATOMIC); }
WATCH(1) WATCH(2) WATCH(4) WATCH(8) WATCH(16)
void __tsan_read_range(void* place, size_t bytes) { access(place, bytes, READ); }
void __tsan_write_range(void* place, size_t bytes) { access(place, bytes, WRITE); }
void __tsan_init() {}

#define REPORT(check, what) void __ubsan_handle_##check() { fail(what); }
REPORT(type_mismatch_v1, "a misaligned access")
REPORT(out_of_bounds, "an index out of bounds")
REPORT(add_overflow, "a signed overflow")
REPORT(sub_overflow, "a signed overflow")
REPORT(mul_overflow, "a signed overflow")
REPORT(negate_overflow, "a signed overflow")
REPORT(divrem_overflow, "a division that traps")
REPORT(shift_out_of_bounds, "a shift that is too long")
REPORT(float_cast_overflow, "a float that fits no integer")
}
