// folly's contestant: a token bucket for each key, in a ConcurrentHashMap. See ../../worker.py.
//
//   contestant TAPE

#include <algorithm>
#include <atomic>
#include <chrono>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <optional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include <folly/TokenBucket.h>
#include <folly/concurrency/ConcurrentHashMap.h>

namespace {

constexpr size_t keySize = 13;

using Keys = std::span<const std::string>;
using Clock = std::chrono::steady_clock;

// By default each bucket is padded to a cache line or two, which suits a few buckets but not a map.
struct Unpadded : folly::TokenBucketPolicyDefault {
  using align = std::integral_constant<size_t, alignof(double)>;
};

class Limiter {
public:
  Limiter(double count, double seconds) : burst_(count), rate_(count / seconds) {}

  bool decide(const std::string &key) {
    auto found = buckets_.find(key);
    if (found == buckets_.cend())
      // A bucket fills from the given instant, on a clock that starts at boot.
      found = buckets_.try_emplace(key, -burst_ / rate_).first;
    return found->second.bucket.consume(1, rate_, burst_);
  }

private:
  struct Entry {
    explicit Entry(double emptyAt) : bucket(emptyAt) {}
    mutable folly::BasicDynamicTokenBucket<Unpadded> bucket;
  };

  double burst_, rate_;
  folly::ConcurrentHashMap<std::string, Entry> buckets_;
};

int64_t nanosecondsSince(Clock::time_point start) {
  return std::chrono::nanoseconds(Clock::now() - start).count();
}

void timeThreads(Limiter &limiter, Keys keys, size_t passes, size_t count) {
  std::atomic<size_t> total = 0;
  std::vector<std::jthread> threads;
  size_t share = keys.size() / count;
  auto start = Clock::now();
  for (size_t i = 0; i < count; i++)
    threads.emplace_back([&, mine = keys.subspan(i * share, share)] {
      size_t admitted = 0;
      for (size_t pass = 0; pass < passes; pass++)
        for (const auto &key : mine)
          admitted += limiter.decide(key);
      total += admitted;
    });
  threads.clear();
  std::cout << total << ' ' << nanosecondsSince(start) << std::endl;
}

void timeEachCall(Limiter &limiter, Keys keys) {
  size_t admitted = 0;
  std::vector<int64_t> times;
  times.reserve(keys.size());
  for (const auto &key : keys) {
    auto start = Clock::now();
    admitted += limiter.decide(key);
    times.push_back(nanosecondsSince(start));
  }
  std::ranges::sort(times, std::greater());
  std::cout << admitted << ' ' << times[times.size() / 10000] << ' ' << times[0] << std::endl;
}

std::vector<std::string> readTape(const char *path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<std::string> keys;
  // Blocks freed by a growing vector would stay resident, and hide the limiter's memory.
  keys.reserve(std::filesystem::file_size(path) / keySize);
  for (char key[keySize]; file.read(key, keySize);)
    keys.emplace_back(key, keySize);
  return keys;
}

} // namespace

int main(int, char **argv) {
  const auto tape = readTape(argv[1]);
  std::optional<Limiter> limiter;
  std::cout << 0 << std::endl;

  std::string verb;
  for (size_t a, b, passes, threads; std::cin >> verb >> a >> b;) {
    if (verb == "open") {
      limiter.emplace(a, b / 1000.0);
      std::cout << 0 << std::endl;
    } else if (verb == "time" && std::cin >> passes >> threads) {
      timeThreads(limiter.value(), Keys(tape).subspan(a, b), passes, threads);
    } else if (verb == "tail") {
      timeEachCall(limiter.value(), Keys(tape).subspan(a, b));
    } else {
      std::cerr << "not a valid command: " << verb << '\n';
      return 2;
    }
  }
}
