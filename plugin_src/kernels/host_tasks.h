// How the host build goes through a task: on a few threads, and a run at a time.
#pragma once

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

#include "kernels/task.cuh"

namespace plugbench {

// Calls `use` with each run as a task of its own, which saves a division for every word.
template <typename Use>
void for_each_run(Task const& task, Use use) {
  Task run = task;
  run.outer_rank = 0;
  for (uint64_t index = 0, words = task.words(); index < words; index += run.words()) {
    Word const first = locate(task, index);
    run.target.offset = first.target;
    run.source.offset = first.source;
    use(run);
  }
}

// Whether every byte of the content is the same.
inline bool is_one_byte(Content const& content) {
  return content.kind == Content::constant &&
         content.value == spread(static_cast<uint8_t>(content.value));
}

// A share of the first outer axis, or of the words if there is none.
inline Task part_of(Task task, uint64_t part, uint64_t parts) {
  uint64_t const count = task.outer_rank ? task.counts[0] : task.words();
  uint64_t const begin = count * part / parts, end = count * (part + 1) / parts;
  task.target.offset += begin * (task.outer_rank ? task.target.strides[0] : 8);
  task.source.offset += begin * (task.outer_rank ? task.source.strides[0] : 8);
  if (task.outer_rank) {
    task.counts[0] = end - begin;
  } else {
    task.run_bytes = std::min(end * 8, task.run_bytes) - begin * 8;
  }
  return task;
}

// Gives a future for each part. Where no thread can be started, a part is done when it is asked
// for.
template <typename Use>
auto in_parts(Task const& task, Use use) {
  constexpr uint64_t kWordsAThread = 1 << 17;
  static uint64_t const most = std::clamp(std::thread::hardware_concurrency(), 1u, 8u);
  uint64_t const parts = std::clamp<uint64_t>(task.words() / kWordsAThread, 1, most);
  std::vector<std::future<decltype(use(task))>> futures;
  for (uint64_t part = 0; part < parts; ++part) {
    auto const how = part == 0 ? std::launch::deferred : std::launch::async | std::launch::deferred;
    futures.push_back(std::async(how, use, part_of(task, part, parts)));
  }
  return futures;
}

}  // namespace plugbench
