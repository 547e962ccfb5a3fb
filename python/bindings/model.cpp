#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "compiler/export.h"
#include "compiler/normalise.h"
#include "compiler/specialise.h"
#include "convert.h"
#include "graph/op.h"
#include "python_session.h"

namespace onnxweld::python {
namespace {

nb::object shape_of(const Port& port) {
    if (!port.type.shape) return nb::none();
    nb::list shape;
    for (const DeclaredDim& dim : *port.type.shape) {
        const nb::object name = dim.name.empty() ? nb::object(nb::none()) : to_str(dim.name);
        shape.append(dim.size ? nb::cast(*dim.size) : name);
    }
    return shape;
}

std::optional<Port> contained_in(const Port& port) {
    if (port.type.contained.empty()) return std::nullopt;
    return Port{port.name, port.type.contained.front()};
}

Model decomposed(const Model& model) {
    const ModelData& data = ModelAccess::data(model);
    Graph graph = normalise(data);
    graph.trust_declared_inputs();
    return ModelAccess::make(export_model(decompose_all(graph), data));
}

nb::list operators() {
    nb::list table;
    for (const Op* op : all_ops()) {
        const char* way = op->is_alias    ? "alias"
                          : op->view      ? "view"
                          : op->element   ? "element"
                          : op->reduction ? "reduction"
                          : op->kernel    ? "kernel"
                          : op->procedure ? "procedure"
                          : op->decompose ? "composite"
                                          : "sizes";
        table.append(
            nb::make_tuple(to_str(op->domain), to_str(op->name), op->since, way, static_cast<bool>(op->decompose)));
    }
    return table;
}

}  // namespace

void bind_model(nb::module_& module) {
    using namespace nb::literals;
    const nb::call_guard<nb::gil_scoped_release> unlocked;

    nb::class_<Port>(module, "NodeArg", "An input or output of a model, as it is declared.")
        .def_prop_ro("name", [](const Port& port) { return to_str(port.name); })
        .def_prop_ro("type", [](const Port& port) { return onnx_name_of(port.type); })
        .def_prop_ro("shape", &shape_of)
        .def_prop_ro("_dtype", [](const Port& port) { return to_str(name_of(port.type.dtype)); })
        .def_prop_ro("_contained", &contained_in)
        .def("__repr__", [](const Port& port) {
            return nb::str("NodeArg(name={!r}, type={!r}, shape={!r})")
                .format(to_str(port.name), onnx_name_of(port.type), shape_of(port));
        });

    nb::class_<Model>(module, "Model")
        .def_static("load", &Model::load, unlocked)
        .def_static("from_bytes",
                    [](const nb::bytes& bytes) {
                        const std::string_view view(bytes.c_str(), bytes.size());
                        const nb::gil_scoped_release released;
                        return Model::from_bytes(view);
                    })
        .def("to_bytes",
             [](const Model& model) {
                 const std::string bytes = model.to_bytes();
                 return nb::bytes(bytes.data(), bytes.size());
             })
        .def("save", &Model::save, unlocked)
        .def("exported", &Model::exported, "opset"_a = nb::none(), unlocked)
        .def("decomposed", &decomposed, unlocked);

    module.def("operators", &operators);
}

}  // namespace onnxweld::python
