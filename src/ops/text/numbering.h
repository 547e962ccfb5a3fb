#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

namespace onnxweld {

constexpr uint32_t kUnnumbered = std::numeric_limits<uint32_t>::max();

/// Numbers distinct keys from 0, in the order that they come. The table is flat and sparse, so that a look-up is nearly
/// always one probe, and reads no key but the one that it finds.
template <class Key>
class Numbering {
  public:
    /// The key's number, which is new if the key is.
    uint32_t add(const Key& key) {
        if (const uint32_t known = find(key); known != kUnnumbered) return known;
        keys_.push_back(key);
        if (keys_.size() * kSlotsPerKey > slots_.size()) {
            slots_.assign(2 * slots_.size(), {});
            for (uint32_t number = 0; number + 1 < size(); ++number) place(number);
        }
        place(size() - 1);
        return size() - 1;
    }

    /// kUnnumbered if it was never added.
    uint32_t find(const Key& key) const { return slots_[slot_of(key, hash_of(key))].number; }

    uint32_t size() const { return static_cast<uint32_t>(keys_.size()); }

  private:
    static constexpr size_t kSlotsPerKey = 4;

    struct Slot {
        uint32_t hash = 0;
        uint32_t number = kUnnumbered;
    };

    /// The standard hash of an integer is the integer, so its bits are mixed by a product with the golden ratio.
    static uint32_t hash_of(const Key& key) {
        constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
        return static_cast<uint32_t>(std::hash<Key>()(key) * kGoldenRatio >> 32);
    }

    /// The slot that has the key, or else the empty one where it belongs.
    size_t slot_of(const Key& key, uint32_t hash) const {
        for (size_t at = hash * slots_.size() >> 32;; at = (at + 1) & (slots_.size() - 1)) {
            const Slot slot = slots_[at];
            if (slot.number == kUnnumbered || (slot.hash == hash && keys_[slot.number] == key)) return at;
        }
    }

    void place(uint32_t number) {
        const uint32_t hash = hash_of(keys_[number]);
        slots_[slot_of(keys_[number], hash)] = {hash, number};
    }

    std::vector<Key> keys_;
    std::vector<Slot> slots_ = std::vector<Slot>(kSlotsPerKey);  ///< A power of two of them.
};

}  // namespace onnxweld
