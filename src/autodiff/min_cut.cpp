// Dinic's method, with distances measured from the sink, so that the last search marks the sink's side.
#include "autodiff/min_cut.h"

#include <algorithm>
#include <utility>

namespace onnxweld {

void FlowNetwork::add_edge(size_t from, size_t to, double capacity) {
    leaving_[from].push_back(edges_.size());
    edges_.push_back({to, capacity});
    leaving_[to].push_back(edges_.size());
    edges_.push_back({from, 0});
}

std::vector<size_t> FlowNetwork::distances_to(size_t sink) const {
    std::vector<size_t> distances(leaving_.size(), kUnreached);
    std::vector<size_t> found{sink};
    distances[sink] = 0;
    for (size_t next = 0; next < found.size(); ++next) {
        for (const size_t back : leaving_[found[next]]) {
            const size_t from = edges_[back].to;
            if (distances[from] != kUnreached || edges_[back ^ 1].room <= 0) continue;
            distances[from] = distances[found[next]] + 1;
            found.push_back(from);
        }
    }
    return distances;
}

void FlowNetwork::fill(const std::vector<size_t>& path) {
    double flow = kUnlimited;
    for (const size_t edge : path) flow = std::min(flow, edges_[edge].room);
    for (const size_t edge : path) {
        edges_[edge].room -= flow;
        edges_[edge ^ 1].room += flow;
    }
}

void FlowNetwork::fill_shortest_paths(size_t source, size_t sink, std::vector<size_t> distances) {
    std::vector<size_t> tried(leaving_.size());  // How many of each vertex's edges are known to be of no more use.
    std::vector<size_t> path;
    while (distances[source] != kUnreached) {
        const size_t at = path.empty() ? source : edges_[path.back()].to;
        if (at == sink) {
            fill(std::exchange(path, {}));
        } else if (tried[at] == leaving_[at].size()) {
            distances[at] = kUnreached;
            if (!path.empty()) path.pop_back();
        } else {
            const size_t edge = leaving_[at][tried[at]];
            const size_t onward = distances[edges_[edge].to];
            // Any way out of the source will do, so that paths of all lengths are filled in one round.
            const bool leads_on = at == source ? onward != kUnreached : onward == distances[at] - 1;
            if (leads_on && edges_[edge].room > 0 && edges_[edge].to != source) {
                path.push_back(edge);
            } else {
                ++tried[at];
            }
        }
    }
}

std::vector<bool> FlowNetwork::sink_side(size_t source, size_t sink) && {
    std::vector<size_t> distances = distances_to(sink);
    for (; distances[source] != kUnreached; distances = distances_to(sink)) {
        fill_shortest_paths(source, sink, std::move(distances));
    }
    std::vector<bool> reaches;
    for (const size_t distance : distances) reaches.push_back(distance != kUnreached);
    return reaches;
}

}  // namespace onnxweld
