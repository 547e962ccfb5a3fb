#pragma once

#include "base/memory.h"
#include "cpu/attention/inner_loops.h"
#include "cpu/gemm/micro_kernel.h"
#include "loop_ir/window.h"

namespace onnxweld::attention {

/// Reads pieces of a mask of queries x keys as floats. A mask of bools is converted as it is read.
class MaskReader {
  public:
    MaskReader(const gemm::Matrix& given, std::array<float, 2> values, int64_t most_elements);

    /// The piece that starts at `corner`. It lasts until the next one is read.
    gemm::Rows read(const std::byte* corner, int64_t queries, int64_t keys) const;

    /// Of some bools, given the least and the greatest of their bytes.
    Range range_of(uint8_t least, uint8_t most) const;

    const gemm::Matrix layout;

  private:
    std::array<float, 2> values_;
    Scratch converted_;
};

/// What a mask does to each tile of the scores, found when it is first asked for. Heads that share a mask share this.
/// It goes by the mask's values, so it serves causal masks, windows and padding alike, however they were made.
class MaskSummary {
  public:
    struct Tile {
        /// Each query has some key outside the tile whose mask is greater, by at least this, than any inside.
        float shortfall;
        bool is_zero;

        /// Whether all its weights are zero, if no score's magnitude is over `largest`. Never if that is not finite.
        bool vanishes(float largest) const {
            // A weight whose exponent is this far below the greatest is zero, with room for rounding.
            constexpr float kVanishingDistance = 256;
            return shortfall > kVanishingDistance + 4 * largest;
        }
    };

    /// For a mask of queries x keys, which is cut into tiles of `tile_queries` x `tile_keys`.
    MaskSummary(const InnerLoops& inner, const MaskReader& reader, int64_t tile_queries, int64_t tile_keys);

    /// The tiles of the queries from `first_query` on, in the mask at this address.
    const Tile* tiles_of(const std::byte* mask, int64_t first_query);

  private:
    void summarise(Tile* tiles, const std::byte* mask, Interval queries) const;
    bool are_rows_zero(const std::byte* mask, Interval queries) const;
    void summarise_floats(Tile* tiles, const std::byte* mask, Interval queries) const;
    void summarise_flags(Tile* tiles, const std::byte* mask, Interval queries) const;

    const InnerLoops& inner_;
    const MaskReader& reader_;
    const gemm::Matrix& layout_;
    int64_t tile_queries_;
    int64_t tile_keys_;
    int64_t across_;
    int64_t down_;
    Scratch tiles_;
    Scratch sources_;  ///< For each row of tiles, the mask that it was found from.
    Scratch maxima_;   ///< Of one query, for each tile.
};

}  // namespace onnxweld::attention
