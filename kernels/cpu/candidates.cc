#include "kernels/cpu/candidates.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

namespace nybble::cpu {
namespace {

constexpr int kBuckets = 1024;
constexpr float kBucketsPerNat = 32;

int BucketOf(float key) {
  return static_cast<int>(std::min(key * kBucketsPerNat, kBuckets - 1.0F));
}

constexpr auto kDistanceOf = [](const Candidate& candidate) { return candidate.distance; };
constexpr auto kWeightOf = [](const Candidate& candidate) { return candidate.weight; };

}  // namespace

template <typename Key, typename Mass, typename Target>
void Candidates::KeepNearest(Key key, Mass mass, Target target) {
  const std::span<Candidate> items(items_, count_);
  std::array<double, kBuckets> histogram = {};
  for (const Candidate& item : items) histogram[BucketOf(key(item))] += mass(item);
  double total = 0;
  for (const double bucket : histogram) total += bucket;

  // The bucket in which the mass reaches the target. It is never an empty one.
  double missing = target(total);
  int edge = 0;
  while (edge < kBuckets && (histogram[edge] < missing || histogram[edge] == 0)) {
    missing -= histogram[edge++];
  }
  if (edge == kBuckets) return;

  size_t kept = 0;
  size_t on_edge = 0;
  for (const Candidate item : items) {
    const int bucket = BucketOf(key(item));
    if (bucket > edge) continue;
    items_[kept++] = item;
    if (bucket == edge) spare_[on_edge++] = item;
  }
  std::ranges::sort(spare_, spare_ + on_edge, {}, key);
  size_t last = 0;
  while (last + 1 < on_edge && mass(spare_[last]) < missing) missing -= mass(spare_[last++]);

  const float cutoff = key(spare_[last]);
  const auto beyond = [&](const Candidate& item) { return key(item) > cutoff; };
  count_ = std::remove_if(items_, items_ + kept, beyond) - items_;
}

void Candidates::KeepTopK(int k) {
  KeepNearest(kDistanceOf, [](const Candidate&) { return 1.0F; }, [k](double) { return k; });
}

void Candidates::KeepTopP(float p) {
  KeepNearest(kDistanceOf, kWeightOf, [p](double total) { return p * total; });
}

void Candidates::KeepWithin(float distance) {
  const auto beyond = [distance](const Candidate& item) { return item.distance > distance; };
  count_ = std::remove_if(items_, items_ + count_, beyond) - items_;
}

void Candidates::KeepTypical(float p) {
  // A token's surprisal is its distance over the temperature, plus a constant. So the tokens whose
  // surprisal is nearest the entropy are those whose distance is nearest the mean distance.
  double total = 0;
  double weighted = 0;
  for (const Candidate& item : std::span(items_, count_)) {
    total += item.weight;
    weighted += double{item.weight} * item.distance;
  }
  const auto mean = static_cast<float>(weighted / total);
  KeepNearest([mean](const Candidate& item) { return std::abs(item.distance - mean); }, kWeightOf,
              [p](double mass) { return p * mass; });
}

TokenId Candidates::Draw(double draw) const {
  double total = 0;
  for (const Candidate& item : std::span(items_, count_)) total += item.weight;
  double cumulative = 0;
  for (const Candidate& item : std::span(items_, count_ - 1)) {
    cumulative += item.weight;
    if (cumulative > draw * total) return item.id;
  }
  return items_[count_ - 1].id;
}

}  // namespace nybble::cpu
