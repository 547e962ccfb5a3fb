// Edmonds and Karp's method, with the searches run from the sink, so that the last one marks the sink's side.
#include "autodiff/min_cut.h"

#include <algorithm>

namespace onnxweld {

void FlowNetwork::add_edge(size_t from, size_t to, double capacity) {
    leaving_[from].push_back(edges_.size());
    edges_.push_back({to, capacity});
    leaving_[to].push_back(edges_.size());
    edges_.push_back({from, 0});
}

std::vector<bool> FlowNetwork::sink_side(size_t source, size_t sink) && {
    std::vector<size_t> onward(leaving_.size());  // The next edge on each vertex's way to the sink.
    while (true) {
        std::vector<bool> reaches(leaving_.size());
        std::vector<size_t> found{sink};
        reaches[sink] = true;
        for (size_t next = 0; next < found.size() && !reaches[source]; ++next) {
            for (const size_t back : leaving_[found[next]]) {
                const size_t from = edges_[back].to;
                if (reaches[from] || edges_[back ^ 1].room <= 0) continue;
                reaches[from] = true;
                onward[from] = back ^ 1;
                found.push_back(from);
            }
        }
        if (!reaches[source]) return reaches;
        double flow = kUnlimited;
        for (size_t at = source; at != sink; at = edges_[onward[at]].to) flow = std::min(flow, edges_[onward[at]].room);
        for (size_t at = source; at != sink; at = edges_[onward[at]].to) {
            edges_[onward[at]].room -= flow;
            edges_[onward[at] ^ 1].room += flow;
        }
    }
}

}  // namespace onnxweld
