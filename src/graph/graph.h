// The one intermediate representation: ONNX's graph, with values numbered and nodes in an order that can run.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "graph/attributes.h"
#include "graph/dim.h"

namespace onnxweld {

struct Op;

using ValueId = int;
constexpr ValueId kAbsent = -1;

/// Subgraphs, types and calls of functions may each be nested this deep.
constexpr int kMostNesting = 64;

/// What is known of a value ahead of running.
struct Type {
    /// Contents are followed only for tensors about as small as a shape.
    static constexpr int64_t kMostContents = 64;

    DType dtype = DType::Undefined;  ///< Undefined unless it is a tensor of known dtype and rank.
    Dims dims;
    std::optional<Dims> contents;  ///< The elements of a small integer tensor, where they follow from sizes.

    static Type of(const Tensor& tensor);
    static Type of(const Constant& constant);

    /// Takes the fixed extents as true.
    static Type trusting(const DeclaredType& declared);

    bool is_tensor() const { return dtype != DType::Undefined; }
    bool is_complete() const { return is_tensor() && all_known(dims); }
    bool has_known_contents() const { return contents && all_known(*contents); }
    size_t rank() const { return dims.size(); }
};

using Types = std::vector<Type>;

/// The inverse of `Type::trusting`. Extents that are not constants are left open.
DeclaredType as_declared(const Type& type);

std::string to_string(const Type& type);

struct Value {
    enum class Kind : uint8_t {
        Computed,
        Input,
        Parameter,  ///< An input with a default. It may change between calls, so nothing is folded or packed from it.
        Constant,
        Sizes,  ///< After specialising: shape arithmetic, which has no node, and is evaluated for each plan.
    };

    Kind kind = Kind::Computed;
    std::string name;  ///< Empty if no user's model names it.
    Type type;
    SharedConstant data;  ///< The elements of a constant or parameter.
};

/// A node of the user's model.
struct Origin {
    std::string name;  ///< The node's name, or else its first output's.
    std::string op_type;
    size_t position = 0;  ///< Among all the nodes that were read, for listing in the user's order.
};

/// In order of position, without repeats.
using Origins = std::vector<std::shared_ptr<const Origin>>;

void merge_origins(Origins& into, const Origins& more);

/// Such as "node 'fc1' (Gemm)".
std::string to_string(const Origins& origins);

struct Node {
    const Op* op = nullptr;  ///< Null until the model is normalised.
    std::string domain;
    std::string op_type;
    std::vector<ValueId> inputs;  ///< kAbsent for one that is left out.
    std::vector<ValueId> outputs;
    Attributes attributes;
    Origins origins;

    /// How many of the last inputs are *captures*: outer values that the node's subgraphs read. Each subgraph has them
    /// as its last inputs too. Every pass thus sees them as ordinary uses.
    size_t captures = 0;

    /// Its rule needed a value that was not known, so it waits for a later stage.
    bool deferred = false;

    /// It widens weights that only a later stage reads, so it is not folded before that stage is compiled.
    bool postponed = false;
};

/// An input or output of a graph.
struct Terminal {
    ValueId value = kAbsent;
    Port port;
};

struct Graph {
    std::string name;
    std::deque<Value> values;  // Deques, so that references stay good while the graph grows.
    std::deque<Node> nodes;
    std::vector<Terminal> inputs;
    std::vector<Terminal> outputs;

    Value& operator[](ValueId id) { return values[static_cast<size_t>(id)]; }
    const Value& operator[](ValueId id) const { return values[static_cast<size_t>(id)]; }

    ValueId add_value(Value value);
    ValueId add_constant(SharedConstant constant, std::string value_name = {});
    ValueId add_constant(Tensor tensor, std::string value_name = {}) {
        return add_constant(make_constant(std::move(tensor)), std::move(value_name));
    }

    /// Gives each input the type that it is declared with. Only for a model's own graph, whose inputs are checked.
    void trust_declared_inputs();

    /// Turns each parameter that is `chosen` into a constant of its default value, and no longer an input.
    void fix_parameters(const std::function<bool(const Port&)>& chosen);

    /// Removes the nodes that no output depends on. Returns whether each value is still used.
    std::vector<bool> remove_dead_nodes();

    /// Removes dead nodes, and frees the constants that only they used.
    void prune();
};

}  // namespace onnxweld
