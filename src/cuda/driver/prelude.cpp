#include "cuda/driver/prelude.h"

#include <array>

#include "base/errors.h"

namespace onnxweld::cuda {
namespace {

constexpr std::string_view kBasics = R"cuda(
using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;
struct float16 { uint16 code; };
struct bfloat16 { uint16 code; };

constexpr int kThreads = 256;

template <bool kIf, class A, class B> struct Choose { using type = A; };
template <class A, class B> struct Choose<false, A, B> { using type = B; };
template <class A, class B> constexpr bool kIsSame = false;
template <class A> constexpr bool kIsSame<A, A> = true;
template <class T> constexpr bool kIsFloat = kIsSame<T, float> || kIsSame<T, double>;
template <class T> constexpr bool kIsSigned = T(-1) < T(0);

// Integers are computed unsigned and at least as wide as int, where overflow wraps.
template <class T>
using Wrapping = typename Choose<kIsFloat<T>, T, typename Choose<sizeof(T) == 8, uint64, uint32>::type>::type;

// What a long sum is kept in.
template <class T> using Total = typename Choose<kIsFloat<T>, double, T>::type;

template <class T> T highest() {
    if constexpr (kIsFloat<T>) return T(__uint_as_float(0x7F800000));
    else return T(~uint64(0) >> (64 - 8 * sizeof(T) + kIsSigned<T>));
}
template <class T> T lowest() {
    if constexpr (kIsFloat<T>) return -highest<T>();
    else if constexpr (kIsSigned<T>) return T(-highest<T>() - 1);
    else return T(0);
}

#define FOR_EACH_IN_GRID(i, count) \
    for (Index i = Index(blockIdx.x) * kThreads + Index(threadIdx.x); i < (count); i += Index(gridDim.x) * kThreads)
#define FOR_EACH_BLOCK(i, count) for (Index i = Index(blockIdx.x); i < (count); i += Index(gridDim.x))

// A size that indices are divided by. With 32 bits that is a multiplication and a shift, which the host works out.
template <class Index> struct Divisor {
    Index value;
    uint64 inverse;

    operator Index() const { return value; }
    friend Index operator/(Index index, Divisor by) {
        if constexpr (sizeof(Index) == 8) return index / by.value;
        else return Index(uint64(uint32(index)) * uint32(by.inverse) >> uint32(by.inverse >> 32));
    }
    friend Index operator%(Index index, Divisor by) { return index - index / by * by.value; }
};

// The coordinates of the element that comes `index` places into a shape.
template <int kRank, class Index> struct Coordinates {
    Index on[kRank];
    template <class Extent> Coordinates(Index index, const Extent (&extents)[kRank]) {
#pragma unroll
        for (int axis = kRank - 1; axis > 0; --axis) {
            on[axis] = index % extents[axis];
            index = index / extents[axis];
        }
        on[0] = index;
    }
    Index operator[](int axis) const { return on[axis]; }
    Index dot(const Index (&strides)[kRank]) const {
        Index offset = 0;
#pragma unroll
        for (int axis = 0; axis < kRank; ++axis) offset += on[axis] * strides[axis];
        return offset;
    }
};
)cuda";

constexpr std::string_view kFaults = R"cuda(
enum FaultKind { kBadIndex = 1, kZeroDivisor, kNothingToRepeat, kCacheOverflow };
struct FaultRecord { int kind; int step; int64 details[3]; };

struct Faults {
    int* flag;
    FaultRecord* record;
    int step;

    void raise(FaultKind kind, int64 a = 0, int64 b = 0, int64 c = 0) const {
        if (atomicExch(flag, 1) != 0) return;
        record->kind = kind;
        record->step = step;
        record->details[0] = a;
        record->details[1] = b;
        record->details[2] = c;
    }

    // An index counted from the front, or -1 if it is out of range.
    template <class Index> Index resolve(int64 index, Index extent) const {
        if (index >= -extent && index < extent) return Index(index < 0 ? index + extent : index);
        raise(kBadIndex, index, extent);
        return -1;
    }
};
)cuda";

// These follow loop_ir/element_operations.h, and `convert_number` in base/narrow_types.h.
constexpr std::string_view kElements = R"cuda(
namespace op {
template <class T> bool is_negative(T x) {
    if constexpr (kIsSigned<T>) return x < 0;
    else return false;
}
template <class T> T Add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> T Sub(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> T Mul(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> T Neg(T x) { return T(-Wrapping<T>(x)); }
template <class T> T Min(T a, T b) { return b != b || b < a ? b : a; }
template <class T> T Max(T a, T b) { return b != b || b > a ? b : a; }
template <class T> T And(T a, T b) { return T(a & b); }
template <class T> T Or(T a, T b) { return T(a | b); }
template <class T> T Xor(T a, T b) { return T(a ^ b); }
template <class T> T Not(T x) {
    if constexpr (kIsSame<T, bool>) return !x;
    else return T(~x);
}
template <class T> T Sign(T x) { return x > T(0) ? T(1) : is_negative(x) ? T(-1) : x; }
template <class T> T Abs(T x) { return is_negative(x) ? Neg(x) : x; }
template <class T> bool Equal(T a, T b) { return a == b; }
template <class T> bool Less(T a, T b) { return a < b; }
template <class T> bool LessOrEqual(T a, T b) { return a <= b; }
template <class T> T Select(bool condition, T a, T b) { return condition ? a : b; }
template <class T> T ShiftLeft(T x, T count) {
    return Wrapping<T>(count) >= 8 * sizeof(T) ? T(0) : T(Wrapping<T>(x) << count);
}
template <class T> T ShiftRight(T x, T count) {
    return Wrapping<T>(count) < 8 * sizeof(T) ? T(x >> count) : is_negative(x) ? T(-1) : T(0);
}

#define FROM_LIBRARY(Name, name) \
    inline float Name(float x) { return name##f(x); } \
    inline double Name(double x) { return name(x); }
FROM_LIBRARY(Abs, fabs) FROM_LIBRARY(Floor, floor) FROM_LIBRARY(Ceil, ceil) FROM_LIBRARY(Round, rint)
FROM_LIBRARY(Sqrt, sqrt) FROM_LIBRARY(Exp, exp) FROM_LIBRARY(Expm1, expm1) FROM_LIBRARY(Log, log)
FROM_LIBRARY(Log1p, log1p) FROM_LIBRARY(Erf, erf) FROM_LIBRARY(Sin, sin) FROM_LIBRARY(Cos, cos) FROM_LIBRARY(Tan, tan)
FROM_LIBRARY(Asin, asin) FROM_LIBRARY(Acos, acos) FROM_LIBRARY(Atan, atan) FROM_LIBRARY(Sinh, sinh)
FROM_LIBRARY(Cosh, cosh) FROM_LIBRARY(Tanh, tanh) FROM_LIBRARY(Asinh, asinh) FROM_LIBRARY(Acosh, acosh)
FROM_LIBRARY(Atanh, atanh) FROM_LIBRARY(normal_cdf, normcdf)

template <class T> T Sigmoid(T x) {
    const T small = Exp(-Abs(x));
    return (x < 0 ? small : T(1)) / (1 + small);
}
template <class T> T Gelu(T x) { return x * normal_cdf(x); }

template <class T> T Div(T a, T b) { return a / b; }
inline float Pow(float a, float b) { return powf(a, b); }
inline double Pow(double a, double b) { return pow(a, b); }
inline float TruncatedMod(float a, float b) { return fmodf(a, b); }
inline double TruncatedMod(double a, double b) { return fmod(a, b); }
template <class T> T FlooredMod(T a, T b) {
    const T rest = TruncatedMod(a, b);
    return rest == 0 ? T(copysign(0.0, double(b))) : (rest < 0) != (b < 0) ? rest + b : rest;
}

// The same four on integers.
template <class T> T Div(T a, T b, Faults faults) {
    if (b == 0) faults.raise(kZeroDivisor);
    return b == 0 ? T(0) : kIsSigned<T> && b == T(-1) ? Neg(a) : T(a / b);
}
template <class T> T TruncatedMod(T a, T b, Faults faults) { return Sub(a, Mul(Div(a, b, faults), b)); }
template <class T> T FlooredMod(T a, T b, Faults faults) {
    const T rest = TruncatedMod(a, b, faults);
    return rest != 0 && is_negative(rest) != is_negative(b) ? Add(rest, b) : rest;
}
template <class T> T Pow(T base, T exponent, Faults faults) {
    if (is_negative(exponent)) {
        const T inverse = Div(T(1), base, faults);
        return exponent % 2 == 0 ? Mul(inverse, inverse) : inverse;
    }
    T power = 1;
    for (; exponent != 0; exponent >>= 1, base = Mul(base, base)) {
        if (exponent & 1) power = Mul(power, base);
    }
    return power;
}

// a * b + c, rounded once.
inline float MulAdd(float a, float b, float c) { return fmaf(a, b, c); }
inline double MulAdd(double a, double b, double c) { return fma(a, b, c); }
inline int MulAdd(int a, int b, int c) { return Add(Mul(a, b), c); }

inline float widen(bfloat16 x) { return __uint_as_float(uint32(x.code) << 16); }
inline float widen(float16 x) {
    const uint32 magnitude = x.code & 0x7FFFu;
    const uint32 normal = (magnitude << 13) + ((magnitude >= 0x7C00 ? 224u : 112u) << 23);
    const uint32 bits = magnitude < 0x400 ? __float_as_uint(float(magnitude) * 0x1p-24f) : normal;
    return __uint_as_float(bits | (x.code & 0x8000u) << 16);
}

// The bits of a float that is rounded to odd, so that rounding it again is as good as rounding once.
inline uint32 sticky_bits(float x) { return __float_as_uint(x); }
template <class T> uint32 sticky_bits(T number) {
    const double x = double(number);
    const float near = float(x);
    if (near == x || x != x) return __float_as_uint(near);
    return (__float_as_uint(near) - (Abs(double(near)) > Abs(x))) | 1;
}

template <class To, class From> To Cast(From x) {
    if constexpr (kIsSame<From, float16> || kIsSame<From, bfloat16>) {
        return Cast<To>(widen(x));
    } else if constexpr (kIsSame<To, bfloat16>) {
        const uint32 bits = sticky_bits(x);
        return {uint16((x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
    } else if constexpr (kIsSame<To, float16>) {
        const uint32 sign = sticky_bits(x) & 0x80000000u;
        const uint32 bits = sticky_bits(x) ^ sign;
        const float size = __uint_as_float(bits);
        const uint32 subnormal = __float_as_uint(size + 0.5f) - __float_as_uint(0.5f);
        const uint32 normal = (bits - (112u << 23) + 0xFFF + (bits >> 13 & 1)) >> 13;
        return {uint16(sign >> 16 | (size < 0x1p-14f ? subnormal : size < 0x1p16f ? normal : x != x ? 0x7E00 : 0x7C00))};
    } else if constexpr (!kIsFloat<From> || kIsFloat<To> || kIsSame<To, bool>) {
        return To(x);
    } else if constexpr (kIsSame<To, int32> || kIsSame<To, int64>) {
        const From limit = -From(lowest<To>());
        return x >= limit ? highest<To>() : x < -limit ? lowest<To>() : x != x ? To(0) : To(x);
    } else if constexpr (kIsSame<To, uint64>) {
        return x >= From(0x1p64) ? highest<To>() : x >= 0 ? To(x) : To(Cast<int64>(x));
    } else {
        return To(Cast<typename Choose<sizeof(To) == 4, int64, int32>::type>(x));
    }
}
}  // namespace op
)cuda";

constexpr std::string_view kTeams = R"cuda(
// The value of the thread whose number differs from this one's in the bit `distance`. The whole block must call it.
template <class T> T exchange(T value, int distance) {
    if (distance < 32) {
        using Word = typename Choose<(sizeof(T) < 4), int, T>::type;
        return T(__shfl_xor_sync(0xFFFFFFFFu, Word(value), distance));
    }
    __shared__ T cells[kThreads];
    cells[threadIdx.x] = value;
    __syncthreads();
    value = cells[threadIdx.x ^ distance];
    __syncthreads();
    return value;
}

// A block is cut into teams, each with a job of its own. A team has `lanes` threads, `pitch` apart. Both are powers of
// two, and the pitch is 1 or the number of teams.
struct Team {
    int lanes, pitch, lane, number, count;

    Team(int size, int apart) : lanes(size), pitch(apart), count(kThreads / size) {
        lane = int(threadIdx.x) / pitch % lanes;
        number = pitch == 1 ? int(threadIdx.x) / lanes : int(threadIdx.x) % pitch;
    }

    // Gives every lane all the lanes' values, combined in one order. The whole block must call it.
    template <class T, class Combine> T combine(T value, Combine with) const {
        for (int bit = 1; bit < lanes; bit *= 2) {
            const T other = exchange(value, bit * pitch);
            value = lane & bit ? with(other, value) : with(value, other);
        }
        return value;
    }
    template <class T> T sum(T value) const { return combine(value, [](T a, T b) { return op::Add(a, b); }); }
};
)cuda";

constexpr std::string_view kTiles = R"cuda(
// 64 x 64 sums, of which each thread of a block has 4 x 4, in registers.
template <class T> struct Tile {
    static constexpr int kSide = 64, kDepth = 16;
    T sums[4][4] = {};

    static int row(int i) { return int(threadIdx.x) / 16 + 16 * i; }
    static int column(int j) { return int(threadIdx.x) % 16 + 16 * j; }

    // The one column of the right operand that this thread reads.
    static int read_column() { return int(threadIdx.x) % kSide; }

    // In shared memory a thread's four rows lie together, and so do its four columns, so that each is one load.
    struct alignas(16) Four { T at[4]; };

    // Each sum becomes `pair(left(row, k), right(k), sum)` for each k in turn. The whole block must call it.
    template <class Index, class Left, class Right, class Pair>
    __forceinline__ void accumulate(Index depth, Left left, Right right, Pair pair) {
        __shared__ Four lefts[kDepth][17], rights[kDepth][16];
        const int high = int(threadIdx.x) / 16, low = int(threadIdx.x) % 16, down = int(threadIdx.x) / kSide * 4;
        Four next_left, next_right;
        const auto fetch = [&](Index first) {
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                next_left.at[i] = first + low < depth ? left(row(i), first + low) : T(0);
                next_right.at[i] = first + down + i < depth ? right(first + down + i) : T(0);
            }
        };
        // Each round's operands are on their way while those of the round before are multiplied.
        fetch(0);
        for (Index first = 0; first < depth; first += kDepth) {
            lefts[low][high] = next_left;
#pragma unroll
            for (int i = 0; i < 4; ++i) rights[down + i][low].at[high % 4] = next_right.at[i];
            __syncthreads();
            if (first + kDepth < depth) fetch(first + kDepth);
#pragma unroll
            for (int k = 0; k < kDepth; ++k) {
                const Four a = lefts[k][high], b = rights[k][low];
#pragma unroll
                for (int i = 0; i < 16; ++i) sums[i / 4][i % 4] = pair(a.at[i / 4], b.at[i % 4], sums[i / 4][i % 4]);
            }
            __syncthreads();
        }
    }
    template <class Index, class Left, class Right>
    __forceinline__ void multiply(Index depth, Left left, Right right) {
        accumulate(depth, left, right, [](T a, T b, T sum) { return op::MulAdd(a, b, sum); });
    }

    // Calls `visit(i, j, sum)` for this thread's sums.
    template <class Visit> __forceinline__ void for_each(Visit visit) {
#pragma unroll
        for (int i = 0; i < 16; ++i) visit(i / 4, i % 4, sums[i / 4][i % 4]);
    }
};
)cuda";

}  // namespace

std::string_view prelude() {
    static const auto& whole = *new std::string(join(std::array{kBasics, kFaults, kElements, kTeams, kTiles}, ""));
    return whole;
}

}  // namespace onnxweld::cuda
