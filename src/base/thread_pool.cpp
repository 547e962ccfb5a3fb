// The caller publishes one job and works on it too. Workers spin for a moment after each job, since the next step of a
// plan is usually microseconds away, and then sleep. A caller that finds the pool taken does its own work alone.
#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <exception>
#include <fstream>
#include <limits>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

namespace onnxweld {
namespace {

constexpr auto kSpinTime = std::chrono::microseconds(200);

// More ranges than threads, so that a thread that starts late or runs slowly leaves its share to the others.
constexpr int64_t kRangesPerThread = 4;

thread_local int budget = 1;

void relax() {
#ifdef __x86_64__
    __builtin_ia32_pause();
#else
    std::this_thread::yield();
#endif
}

class Job {
  public:
    Job(int64_t count, int threads, const std::function<void(int64_t, int64_t)>& body)
        : count_(count), ranges_(std::min(count, threads * kRangesPerThread)), body_(body), seats_(threads - 1) {}

    bool take_seat() { return seats_.fetch_sub(1) > 0; }

    void work() {
        try {
            for (int64_t range = next_++; range < ranges_; range = next_++) body_(start_of(range), start_of(range + 1));
        } catch (...) {
            next_ = ranges_;
            if (!failed_.exchange(true)) error_ = std::current_exception();
        }
    }

    void raise_any_error() const {
        if (error_) std::rethrow_exception(error_);
    }

  private:
    int64_t start_of(int64_t range) const { return count_ / ranges_ * range + std::min(range, count_ % ranges_); }

    int64_t count_;
    int64_t ranges_;
    const std::function<void(int64_t, int64_t)>& body_;
    std::atomic<int> seats_;
    std::atomic<int64_t> next_ = 0;
    std::atomic<bool> failed_ = false;
    std::exception_ptr error_;
};

class Pool {
  public:
    /// False if another caller has the pool.
    bool run(Job& job, int threads) {
        if (taken_.exchange(true)) return false;
        hire(threads - 1);
        job_ = &job;
        ++generation_;
        generation_.notify_all();
        job.work();
        job_ = nullptr;
        for (int spins = 0; visitors_ != 0; ++spins) {
            constexpr int kSpinsBeforeYielding = 4096;
            spins < kSpinsBeforeYielding ? relax() : std::this_thread::yield();
        }
        taken_ = false;
        return true;
    }

  private:
    void hire(int workers) {
        try {
            for (; workers_ < workers; ++workers_) {
                std::thread([this, seen = generation_.load()] { serve(seen); }).detach();
            }
        } catch (const std::system_error&) {
            return;  // The system has no more threads to give, and the job is done without them.
        }
    }

    [[noreturn]] void serve(uint32_t seen) {
        while (true) {
            const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
            while (generation_ == seen && std::chrono::steady_clock::now() < deadline) relax();
            generation_.wait(seen);
            seen = generation_;
            ++visitors_;
            if (Job* job = job_; job != nullptr && job->take_seat()) job->work();
            --visitors_;
        }
    }

    std::atomic<bool> taken_ = false;
    std::atomic<uint32_t> generation_ = 0;
    std::atomic<Job*> job_ = nullptr;
    std::atomic<int> visitors_ = 0;
    int workers_ = 0;
};

// Workers outlive `main`, so the pool is never destroyed. They do not survive `fork`, so a child starts a new pool.
alignas(Pool) std::byte pool_storage[sizeof(Pool)];
Pool* const pool = new (pool_storage) Pool;
[[maybe_unused]] const int kForkHandler = pthread_atfork(nullptr, nullptr, [] { new (pool_storage) Pool; });

/// The CPUs' worth of time that the cgroup allows, under version 2 or version 1.
double cgroup_quota() {
    double quota = 0;
    double period = 0;
    if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
        std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
        std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
    }
    return quota > 0 && period > 0 ? std::ceil(quota / period) : std::numeric_limits<double>::infinity();
}

}  // namespace

int available_cpus() {
    cpu_set_t allowed;
    const bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    const int cpus = known ? CPU_COUNT(&allowed) : static_cast<int>(std::thread::hardware_concurrency());
    return std::max(1, static_cast<int>(std::min<double>(cpus, cgroup_quota())));
}

ThreadBudget::ThreadBudget(int threads) : previous_(std::exchange(budget, threads)) {}

ThreadBudget::~ThreadBudget() {
    budget = previous_;
}

int ThreadBudget::current() {
    return budget;
}

void share_among_threads(int64_t count, const std::function<void(int64_t, int64_t)>& body) {
    const int threads = budget;
    if (threads > 1) {
        const ThreadBudget alone(1);
        Job job(count, threads, body);
        if (pool->run(job, threads)) return job.raise_any_error();
    }
    body(0, count);
}

}  // namespace onnxweld
