#pragma once

#include <memory>

#include "compiler/structure.h"

namespace onnxweld {

/// Is told of each step that its thread runs, while it exists. Steps nest: one that holds a subgraph is entered before
/// the subgraph's steps, and left after them.
class StepObserver {
  public:
    StepObserver() : previous_(std::exchange(current(), this)) {}
    virtual ~StepObserver() { current() = previous_; }
    StepObserver(const StepObserver&) = delete;
    StepObserver& operator=(const StepObserver&) = delete;

    static StepObserver*& current() {
        thread_local StepObserver* observer = nullptr;
        return observer;
    }

    virtual void enter(const std::shared_ptr<const StepInfo>& step, double flops, double bytes) = 0;
    virtual void leave() = 0;

  private:
    StepObserver* previous_;
};

}  // namespace onnxweld
