// Nested tuples, lists and dicts, taken apart into the arrays that they hold and all the rest.
#pragma once

#include <vector>

#include "numpy_api.h"

namespace onnxweld::python {

/// What is a leaf. All else that is not a container is *static*: part of the tree, and compared by value.
enum class Leaves : uint8_t {
    Nothing,
    Arrays,  ///< Of numpy's own type.
    Data,    ///< All but None and strings. A list of numbers is one leaf.
};

class Tree {
  public:
    /// Appends the description of `object`, and its leaves.
    void add(nb::handle object, Leaves which, std::vector<nb::object>& leaves, int depth = 0);

    /// The first object that was added, with other leaves.
    nb::object rebuild(nb::handle leaves) const;

    /// Static objects are equal only if their types are, and floats only if their bits are.
    bool operator==(const Tree& other) const;

    nb::list statics() const;

  private:
    enum class Kind : uint8_t { Leaf, Static, Tuple, NamedTuple, List, Dict };

    struct Entry {
        Kind kind;
        size_t size = 0;    ///< Of a container. A dict's keys, which are static, alternate with its values.
        nb::object object;  ///< A static one, or the class of a named tuple.
    };

    struct Cursor;

    nb::object build(Cursor& cursor) const;

    std::vector<Entry> entries_;  ///< Each container comes before its contents.
};

void bind_tree(nb::module_& module);

}  // namespace onnxweld::python
