#pragma once

#include "graph/graph.h"

namespace onnxweld {

/// The graph with CoinFlips in place of each uniform draw that is only compared with a constant, as in dropout. Only a
/// scalar seed is then drawn. A draw with a `seed` attribute must keep its numbers, unless a trainer `overrides_seeds`.
/// It becomes SeededFlips, which holds a bool for each and no float.
Graph with_coin_flips(Graph graph, bool overrides_seeds);

}  // namespace onnxweld
