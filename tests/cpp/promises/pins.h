// Ways to hold a public name to its type. A pin that stops compiling is a change to the public interface: it may be
// edited only where old code still compiles and means the same, as for a new last parameter that has a default.
#pragma once

#include <type_traits>
#include <utility>

#include "onnxweld/onnxweld.h"

namespace onnxweld::promises {

/// Compiles if the function, or one of its overloads, has exactly this signature.
template <class Signature>
constexpr bool function(Signature* /*pinned*/) {
    return true;
}

/// The same for a method or a field, whose type is the `Signature`.
template <class Signature, class Class>
constexpr bool member(std::type_identity_t<Signature> Class::* /*pinned*/) {
    return true;
}

/// Whether the enumerators are numbered from 0 in this order.
template <auto... kEnumerators>
constexpr bool numbered() {
    int next = 0;
    return ((static_cast<int>(kEnumerators) == next++) && ...);
}

template <class T>
constexpr bool kOnlyMoves =
    std::is_nothrow_move_constructible_v<T> && std::is_nothrow_move_assignable_v<T> && !std::is_copy_constructible_v<T>;

}  // namespace onnxweld::promises
