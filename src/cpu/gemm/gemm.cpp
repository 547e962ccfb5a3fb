#include "cpu/gemm/gemm.h"

#include "base/cpu.h"

namespace onnxweld::gemm {
namespace {

// If B stays in the second-level cache, a block has all the columns, and about this many sums, which then stay in the
// first-level cache until their epilogue.
constexpr int64_t kSmallBlockSums = 4096;

// Otherwise B comes from memory once a block, which this many rows repay; more gain nothing.
constexpr int64_t kLeastRows = 72;
constexpr int64_t kMostRows = 216;

// A narrow B uses each element of A so few times that a copy of A must stay in the first-level cache.
constexpr int64_t kNarrowLeftBytes = 24 << 10;

// The rows of a block that has to pack or gather its panel first.
constexpr int64_t kRowsToPackFor = 144;

// What one core reads from beyond its own caches.
constexpr double kMemoryBytesPerCycle = 6;

// A block with fewer rows times depth than this takes several panels, to repay setting it up.
constexpr int64_t kLeastPanelWork = 512;

// The same for one row of int8, whose instructions take four times the depth, and whose epilogue is a call.
constexpr int64_t kLeastInt8GemvWork = 2048;

// A multiple of every float micro-kernel's rows. With few rows, even blocks matter more, and the unit is smaller.
constexpr int64_t kUnitRows = 24;
constexpr int64_t kManyRows = 512;

// Past this depth, one block alone takes milliseconds.
constexpr int64_t kLongDepth = 1 << 16;

// A piece of a transposed A is whole K blocks, and stays in the second-level cache while this many columns repay its
// copy.
constexpr int64_t kPieceDepth = 256;
constexpr int64_t kPieceColumns = 256;

/// The quotient and the remainder. A small matmul needs neither division, and would spend much of its time on them.
std::pair<int64_t, int64_t> split_index(int64_t index, int64_t extent) {
    if (extent == 1) return {index, 0};
    return index < extent ? std::pair<int64_t, int64_t>(0, index) : std::pair(index / extent, index % extent);
}

Sink::Options sink_options(const MicroKernel& micro, int64_t depth, const Blocking& blocking, const Traits& traits) {
    // With several K blocks the result holds partial sums, which would overwrite a residual that shares its memory.
    const bool has_one_k_block = micro.k_block_for(depth) == depth;
    return {blocking.rows, blocking.columns, traits.may_use_registers && has_one_k_block && !micro.takes_words(),
            blocking.strip_rows};
}

/// Some of a tile's rows, with their share of its prefetch. Its A may not be made of runs.
Tile strip_of(const MicroKernel& micro, const Tile& whole, int64_t row, int64_t count) {
    const auto after = [](const void* data, int64_t bytes) { return static_cast<const std::byte*>(data) + bytes; };
    const int64_t bytes_per_row = std::ssize(whole.prefetch) / whole.rows;
    Rows a = whole.a;
    a.data = after(a.data, row * a.strides.row * micro.a_bytes);
    return {count,
            a,
            whole.b,
            {after(whole.addend.data, row * whole.addend.stride * micro.c_bytes), whole.addend.stride},
            whole.c.from(row, 0, micro.c_bytes),
            whole.prefetch.subspan(row * bytes_per_row, count * bytes_per_row)};
}

/// Multiplies a block's last tile, and hands each strip of the block to the sink as soon as it is summed.
void multiply_and_finish(const BlockProduct& product, const Tile& tile, Sink::Writer& sink) {
    const Block& block = product.block;
    for (int64_t row = 0, count = 0; row < tile.rows; row += count) {
        count = std::min(sink.strip_rows(), tile.rows - row);
        const Block strip{block.matrix, {block.rows.first + row, block.rows.first + row + count}, block.columns};
        if (count > 1) sink.prefetch_result(strip);
        count == tile.rows ? product.micro.multiply(tile)
                           : product.micro.multiply(strip_of(product.micro, tile, row, count));
        sink.finish(strip, product.c.from(row, 0, product.micro.c_bytes).data);
    }
}

void multiply_by_pieces(const Context& context, const BlockProduct& whole, Sink::Writer& sink) {
    const MicroKernel& micro = whole.micro;
    const int64_t rows = whole.block.rows.size();
    const Scratch copy(static_cast<size_t>(micro.padded(rows) * micro.column_bytes(kPieceDepth)));
    BlockProduct piece = whole;
    piece.a = {copy.data(), {1, micro.padded(rows)}};
    for (; piece.first_k < whole.depth; piece.first_k = piece.depth) {
        piece.depth = std::min(piece.first_k + kPieceDepth, whole.depth);
        const Rows given = whole.a.from(piece.first_k, micro.a_bytes);
        micro.pack(copy.data(),
                   {{}, given.data, piece.depth - piece.first_k, rows, {given.strides.column, given.strides.row}});
        multiply_block(context, piece, piece.depth == whole.depth ? &sink : nullptr);
    }
}

/// Whether a block is one long sum of floats, over many plain rows, into a sink's scratch memory.
bool may_spread_prefetch(const BlockProduct& product) {
    const MicroKernel& micro = product.micro;
    return product.block.rows.size() >= kLeastRows && product.depth >= 2 * micro.k_block && product.first_k == 0 &&
           product.block.columns.size() == micro.panel_width && product.c.stride == micro.panel_width &&
           !micro.takes_words() && product.a.runs == nullptr && product.a.offsets == nullptr;
}

/// Multiplies the tile that starts at `k` a few rows at a time, and in between prefetches its share of what the
/// epilogue touches. For an optimizer's update that comes from memory, and lines that are asked for all at once are
/// waited for.
void multiply_and_prefetch(const BlockProduct& product, const Tile& tile, int64_t k, const Sink::Writer& sink) {
    const auto& [matrix, rows, columns] = product.block;
    const auto row_at = [&](int64_t done) {
        return rows.first + (k * tile.rows + done * tile.b.depth) / product.depth;
    };
    const int64_t step = 2 * product.micro.register_rows;
    for (int64_t row = 0; row < tile.rows; row += step) {
        const int64_t count = std::min(step, tile.rows - row);
        sink.prefetch_result({matrix, {row_at(row), row_at(row + count)}, columns});
        product.micro.multiply(strip_of(product.micro, tile, row, count));
    }
}

/// A block of few rows waits for B, and not for its arithmetic.
double cycles_of_block(const MicroKernel& micro, int64_t depth, const Blocking& blocking) {
    const double of_sum = static_cast<double>(depth) / static_cast<double>(micro.products_per_cycle) + 0.25;
    const double of_column = static_cast<double>(depth * micro.b_bytes) / kMemoryBytesPerCycle;
    return static_cast<double>(blocking.columns) * std::max(static_cast<double>(blocking.rows) * of_sum, of_column);
}

}  // namespace

void multiply_block(const Context& context, const BlockProduct& product, Sink::Writer* sink) {
    const auto& [micro, block, depth, a, b, c, accumulates, first_k] = product;
    const bool spreads_prefetch = sink != nullptr && may_spread_prefetch(product);
    for (int64_t column = block.columns.first, k = first_k; column < block.columns.last;) {
        if (k > kLongDepth) context.check_cancellation();
        Tile tile{.rows = block.rows.size(),
                  .a = a.from(k - first_k, micro.a_bytes),
                  .b = b.panel(block.matrix, {column, block.columns.last}, k),
                  .c = c.from(0, column - block.columns.first, micro.c_bytes)};
        tile.addend =
            k > 0 || accumulates ? Addend{tile.c.data, c.stride} : b.initial_sums(block.matrix, column, tile.b);
        tile.prefetch = tile.b.ahead;
        if (spreads_prefetch) multiply_and_prefetch(product, tile, k, *sink);
        k += tile.b.depth;
        if (k == depth) {
            k = first_k;
            column += tile.b.columns;
        }
        if (spreads_prefetch) continue;
        if (column == block.columns.last && sink != nullptr) return multiply_and_finish(product, tile, *sink);
        micro.multiply(tile);
    }
    if (spreads_prefetch) sink->finish(block, c.data);
}

Blocking::Blocking(const MicroKernel& micro, int64_t all_rows, int64_t all_columns, int64_t depth, const Traits& traits)
    : matrix_rows(all_rows) {
    // In int8 each panel of a block starts with work on its zero points, which a small block would not repay.
    const bool is_int8 = micro.is_int8();
    const double right_bytes = static_cast<double>(all_columns) * static_cast<double>(depth * micro.b_bytes);
    const bool is_resident =
        traits.is_right_packed && !is_int8 && right_bytes <= static_cast<double>(kThisCpu.l2_bytes) / 4;
    const int64_t least_work = !is_int8 ? kLeastPanelWork : all_rows == 1 ? kLeastInt8GemvWork : 0;
    const int64_t panels = std::max<int64_t>(least_work / (depth + 1) / all_rows, 1);
    columns = std::min({all_columns, Epilogue::kMostColumns, is_resident ? all_columns : panels * micro.panel_width});
    if (traits.copies_left_by_pieces) columns = std::min(all_columns, kPieceColumns);
    column_blocks = divide_up(all_columns, columns);

    const int64_t fitting = kThisCpu.l2_bytes * 5 / 8 / std::max<int64_t>(depth * micro.a_bytes, 1);
    int64_t wanted = traits.is_right_packed ? std::clamp(fitting, kLeastRows, kMostRows) : kRowsToPackFor;
    if (is_resident) wanted = std::min(kSmallBlockSums / columns, kMostRows);
    if (traits.is_left_copied && all_columns <= micro.panel_width / 2) {
        wanted = std::clamp(kNarrowLeftBytes / std::max<int64_t>(depth * micro.a_bytes, 1), kUnitRows, wanted);
    }
    wanted = round_up(std::max(wanted, Epilogue::kMostColumns / columns), kUnitRows);
    unit_rows = round_up(all_rows >= kManyRows ? kUnitRows : kUnitRows / (is_resident ? 2 : 4), micro.register_rows);
    const int64_t units = divide_up(all_rows, unit_rows);
    row_blocks = divide_up(all_rows, wanted);
    if (row_blocks > 1) row_blocks = std::min(round_up<int64_t>(row_blocks, 2), units);  // For two threads to share.
    rows = std::min(all_rows, divide_up(units, row_blocks) * unit_rows);

    // On AMX an int8 epilogue costs as much as the multiply, and can overlap the next one if it runs on short strips.
    const int64_t strip_bytes = std::max<int64_t>(micro.k_block_for(depth), 1) * round_up(columns, micro.lanes);
    const int64_t groups = divide_up(micro.k_block * micro.panel_width, strip_bytes);
    strip_rows = is_int8 && micro.register_rows > kUnitRows ? std::min(rows, groups * micro.register_rows) : rows;
}

Interval Blocking::rows_of(int64_t block) const {
    if (row_blocks == 1) return {0, matrix_rows};
    const auto [each, extra] = std::div(divide_up(matrix_rows, unit_rows), row_blocks);
    const int64_t first = each * block + std::min(block, extra);
    return {first * unit_rows, std::min((first + each + (block < extra ? 1 : 0)) * unit_rows, matrix_rows)};
}

Gemm::Gemm(const MicroKernel& micro, int64_t depth, Results results, const Traits& traits)
    : micro_(micro),
      depth_(depth),
      columns_(count_of(results.columns)),
      copies_left_by_pieces_(traits.copies_left_by_pieces),
      blocking_(micro, count_of(results.rows), columns_, depth, traits),
      block_count_(count_of(results.batch) * blocking_.row_blocks * blocking_.column_blocks),
      block_cycles_(cycles_of_block(micro, depth, blocking_)),
      sink_(std::move(results), sink_options(micro, depth, blocking_, traits)) {}

void Gemm::run(const Context& context, Interval blocks, LeftOperand& left, RightOperand& right,
               Addresses results) const {
    Sink::Writer writer(sink_, results);
    Rows a{};
    for (int64_t index = blocks.first, previous = -1; index < blocks.last; ++index) {
        const auto [run, place] = split_index(index, run_length_);
        const auto [group, column_block] = split_index(run, blocking_.column_blocks);
        const int64_t row_block = group * run_length_ + place;
        auto [matrix, own_row_block] = split_index(row_block, interleaved_ > 1 ? interleaved_ : blocking_.row_blocks);
        if (interleaved_ > 1) std::swap(matrix, own_row_block);
        const int64_t column = column_block * blocking_.columns;
        const Block block{
            matrix, blocking_.rows_of(own_row_block), {column, std::min(column + blocking_.columns, columns_)}};
        if (std::exchange(previous, row_block) != row_block) a = left.rows(block);
        const BlockProduct product{micro_, block, depth_, a, right, writer.start(block)};
        copies_left_by_pieces_ ? multiply_by_pieces(context, product, writer)
                               : multiply_block(context, product, &writer);
    }
}

}  // namespace onnxweld::gemm
