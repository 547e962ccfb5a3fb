#include "tree.h"

#include <algorithm>
#include <bit>
#include <span>

#include "base/errors.h"

namespace onnxweld::python {
namespace {

constexpr int kDeepest = 64;

bool has_only_scalars(PyObject* item, int depth) {
    if (!PyList_Check(item)) return PyFloat_Check(item) || PyLong_Check(item) || PyArray_IsScalar(item, Generic);
    const std::span items(PySequence_Fast_ITEMS(item), static_cast<size_t>(PyList_GET_SIZE(item)));
    return depth < kDeepest &&
           std::ranges::all_of(items, [&](PyObject* inner) { return has_only_scalars(inner, depth + 1); });
}

/// Whether a list stands for one array. One that mixes numbers with arrays is a nest.
bool holds_numbers(nb::handle list) {
    PyObject* first = list.ptr();
    for (int depth = 0; PyList_Check(first) && PyList_GET_SIZE(first) > 0 && depth < kDeepest; ++depth) {
        first = PyList_GET_ITEM(first, 0);
    }
    return (PyFloat_CheckExact(first) || PyLong_Check(first)) && has_only_scalars(list.ptr(), 0);
}

bool are_same(nb::handle a, nb::handle b) {
    if (a.is(b)) return true;
    if (!a.type().is(b.type())) return false;
    if (PyFloat_Check(a.ptr()) || PyArray_IsScalar(a.ptr(), Floating)) {
        return std::bit_cast<uint64_t>(PyFloat_AsDouble(a.ptr())) == std::bit_cast<uint64_t>(PyFloat_AsDouble(b.ptr()));
    }
    return a.equal(b);
}

}  // namespace

void Tree::add(nb::handle object, Leaves which, std::vector<nb::object>& leaves, int depth) {
    if (depth > kDeepest)
        fail<InputError>("tuples, lists and dicts are nested over {} deep, or hold themselves", kDeepest);
    PyObject* const raw = object.ptr();
    const bool is_named = PyTuple_Check(raw) && !PyTuple_CheckExact(raw) && nb::hasattr(object, "_fields");
    const bool is_list = PyList_CheckExact(raw) && !(which == Leaves::Data && holds_numbers(object));
    if (PyTuple_CheckExact(raw) || is_named || is_list) {
        const auto size = static_cast<size_t>(PySequence_Fast_GET_SIZE(raw));
        entries_.push_back({is_named ? Kind::NamedTuple : is_list ? Kind::List : Kind::Tuple, size});
        if (is_named) entries_.back().object = nb::borrow(object.type());
        for (size_t i = 0; i < size; ++i) add(PySequence_Fast_GET_ITEM(raw, i), which, leaves, depth + 1);
    } else if (PyDict_Check(raw)) {
        entries_.push_back({Kind::Dict, static_cast<size_t>(PyDict_GET_SIZE(raw))});
        for (const auto [key, value] : nb::borrow<nb::dict>(object)) {
            entries_.push_back({Kind::Static, 0, nb::borrow(key)});
            add(value, which, leaves, depth + 1);
        }
    } else if (which == Leaves::Data ? !object.is_none() && !PyUnicode_Check(raw)
                                     : which == Leaves::Arrays && PyArray_Check(raw)) {
        entries_.push_back({Kind::Leaf});
        leaves.push_back(nb::borrow(object));
    } else {
        entries_.push_back({Kind::Static, 0, nb::borrow(object)});
    }
}

struct Tree::Cursor {
    nb::handle leaves;
    size_t next_entry = 0;
    size_t next_leaf = 0;
};

nb::object Tree::build(Cursor& cursor) const {
    const Entry& entry = entries_[cursor.next_entry++];
    if (entry.kind == Kind::Leaf) return cursor.leaves[cursor.next_leaf++];
    if (entry.kind == Kind::Static) return entry.object;
    if (entry.kind == Kind::Dict) {
        nb::dict made;
        for (size_t i = 0; i < entry.size; ++i) {
            const nb::object key = build(cursor);
            made[key] = build(cursor);
        }
        return made;
    }
    nb::list items;
    for (size_t i = 0; i < entry.size; ++i) items.append(build(cursor));
    if (entry.kind == Kind::List) return items;
    return entry.kind == Kind::Tuple ? nb::object(nb::tuple(items)) : entry.object(*items);
}

nb::object Tree::rebuild(nb::handle leaves) const {
    Cursor cursor{leaves};
    return build(cursor);
}

bool Tree::operator==(const Tree& other) const {
    return std::ranges::equal(entries_, other.entries_, [](const Entry& a, const Entry& b) {
        return a.kind == b.kind && a.size == b.size && are_same(a.object, b.object);
    });
}

nb::list Tree::statics() const {
    nb::list found;
    for (const Entry& entry : entries_) {
        if (entry.kind == Kind::Static) found.append(entry.object);
    }
    return found;
}

void bind_tree(nb::module_& module) {
    nb::class_<Tree>(module, "Tree")
        .def("rebuild", &Tree::rebuild)
        .def("statics", &Tree::statics)
        .def("__eq__", &Tree::operator==, nb::is_operator());
    module.def(
        "flatten",
        [](nb::handle object) {
            Tree tree;
            std::vector<nb::object> leaves;
            tree.add(object, Leaves::Data, leaves);
            nb::list listed;
            for (const nb::object& leaf : leaves) listed.append(leaf);
            return nb::make_tuple(listed, std::move(tree));
        },
        nb::arg("object").none());
}

}  // namespace onnxweld::python
