#include "ops/ml/scores.h"

namespace onnxweld {
namespace {

Datum zip_rows(const Tensor& labels, const Tensor& scores) {
    if (scores.rank() < 1 || scores.rank() > 2 || scores.shape().back() != labels.count() ||
        !is_float(scores.dtype())) {
        fail<InputError>("expected rows of {} scores, got {}", labels.count(), describe(scores));
    }
    const size_t row_bytes = static_cast<size_t>(labels.count()) * size_of(scores.dtype());
    Sequence maps;
    for (size_t row = 0; row < static_cast<size_t>(scores.shape().count(0, scores.rank() - 1)); ++row) {
        void* first = static_cast<std::byte*>(scores.data()) + row * row_bytes;
        maps.emplace_back(Map{labels, Tensor::borrow(scores.dtype(), labels.shape(), first, scores.owner())});
    }
    return maps;
}

const Register kZipMap(Op{
    .name = "ZipMap",
    .domain = kMlDomain,
    .procedure = [](const KernelCall& c) -> Procedure {
        return [labels = class_labels(c.attributes, "classlabels_int64s")](const std::vector<Datum>& inputs) {
            return std::vector{zip_rows(labels, inputs[0].tensor())};
        };
    },
});

}  // namespace
}  // namespace onnxweld
