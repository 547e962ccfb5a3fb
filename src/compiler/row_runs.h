#pragma once

#include <span>
#include <vector>

#include "compiler/structure.h"

namespace onnxweld {

/// Consecutive steps that treat rows independently, and that go through one block of rows at a time, so that what
/// passes between them stays in cache.
struct RowRun {
    size_t first_step = 0;
    size_t end_step = 0;
    std::vector<size_t> axes;  ///< Where each step has its rows. Its extent there is a multiple of `rows`.
    int64_t rows = 0;
    int64_t block_rows = 0;

    /// Whether only one block of the buffer need exist at a time.
    bool encloses(const Buffer& buffer) const {
        return buffer.kind == Buffer::Kind::Temporary && buffer.first_step >= first_step && buffer.last_step < end_step;
    }
};

/// The runs that are worth it at these sizes, in order. They follow from the sizes alone, whatever the threads.
std::vector<RowRun> find_row_runs(const Structure& structure, std::span<const int64_t> symbol_values);

}  // namespace onnxweld
