#include "router/text/grammar/conjunction.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "router/text/tokenizer/unicode.h"

namespace nybble::grammar {
namespace {

// The order of an object's members does not count.
bool AreEqual(const Json& first, const Json& second) {
  return first.is_structured() ? nlohmann::json(first) == nlohmann::json(second) : first == second;
}

size_t WorkOf(const Json& value) {
  size_t work = value.is_string() ? 1 + value.get_ref<const std::string&>().size() / 16 : 1;
  if (!value.is_structured()) return work;
  for (const Json& part : value) work += 8 + WorkOf(part);
  return work;
}

}  // namespace

Conjunction::Conjunction(const Schemas& schemas, SchemaContext& context) : context_(&context) {
  for (const SchemaNode* schema : schemas) Add(*schema);
}

void Conjunction::Add(const SchemaNode& schema) {
  for (Schemas pending = {&schema}; !pending.empty() && context_->Spend(1 + seen_.size());) {
    const SchemaNode* node = pending.back();
    pending.pop_back();
    if (std::ranges::count(seen_, node) > 0) continue;
    seen_.push_back(node);
    if (node->asserts) nodes_.push_back(node);
    for (const SchemaNode::Union& open : node->unions) open_unions_.push_back(&open);
    refers_ |= node->refers;
    pending.insert(pending.end(), node->all_of.rbegin(), node->all_of.rend());
  }
}

std::vector<Conjunction> Conjunction::Branches() const {
  const SchemaNode::Union& open = *open_unions_.front();
  std::vector<Conjunction> branches;
  for (const SchemaNode* schema : open.branches) {
    if (!context_->Spend(16 + seen_.size())) return {};
    Conjunction& branch = branches.emplace_back(*this);
    branch.open_unions_.erase(branch.open_unions_.begin());
    branch.refers_ = false;
    branch.Add(*schema);
  }
  for (size_t first = 0; open.exclusive && first < branches.size(); ++first) {
    for (size_t second = 0; second < first; ++second) {
      if (!context_->Spend(1)) return {};
      if (branches[first].SetApart(branches[second])) continue;
      context_->CannotEnforce(*open.owner, "oneOf", "whose branches may overlap (anyOf will do)");
      return branches;
    }
  }
  return branches;
}

Types Conjunction::types() const {
  Types types = kAnyType;
  for (const SchemaNode* node : nodes_) types &= node->types;
  return types;
}

std::optional<std::vector<const Json*>> Conjunction::Values() const {
  std::optional<std::vector<const Json*>> values;
  for (const SchemaNode* node : nodes_) {
    for (const std::vector<const Json*>& list : node->value_lists) {
      if (!values) {
        values = list;
        continue;
      }
      std::erase_if(*values, [&](const Json* value) {
        return !context_->Spend(list.size() * WorkOf(*value)) ||
               std::ranges::none_of(list,
                                    [=](const Json* other) { return AreEqual(*value, *other); });
      });
    }
  }
  if (values) std::erase_if(*values, [this](const Json* value) { return !Admits(*value); });
  return values;
}

bool Conjunction::Admits(const Json& value) const {
  if (!context_->Spend(nodes_.size() * WorkOf(value)) || (types() & TypeOf(value)) == 0)
    return false;
  return std::ranges::all_of(nodes_, [&](const SchemaNode* node) {
    if (value.is_string()) {
      const auto length =
          static_cast<int64_t>(text::CountCharacters(value.get_ref<const std::string&>()));
      return node->length.Contains({length, length});
    }
    if (!value.is_number()) return true;
    const double quotient = node->multiple_of ? value.get<double>() / *node->multiple_of : 0;
    return node->numbers.Contains(ValueOf(value)) && quotient == std::floor(quotient);
  });
}

// Beside patternProperties, which may cover the name, additionalProperties is not applied.
Schemas Conjunction::OfProperty(std::string_view name) const {
  context_->Spend(nodes_.size() + name.size());
  Schemas schemas;
  for (const SchemaNode* node : nodes_) {
    if (const auto found = node->properties.find(name); found != node->properties.end()) {
      schemas.push_back(found->second);
    } else if (node->additional_properties != nullptr && node->pattern_properties.empty()) {
      schemas.push_back(node->additional_properties);
    }
  }
  return schemas;
}

Schemas Conjunction::OfItem(size_t index) const {
  context_->Spend(nodes_.size());
  Schemas schemas;
  for (const SchemaNode* node : nodes_) {
    const SchemaNode* item =
        index < node->prefix_items.size() ? node->prefix_items[index] : node->items;
    if (item != nullptr) schemas.push_back(item);
  }
  return schemas;
}

Count Conjunction::Narrowest(Count SchemaNode::* count) const {
  Count narrowest;
  for (const SchemaNode* node : nodes_) narrowest.Narrow(node->*count);
  return narrowest;
}

// The types of the values that may meet both.
Types Conjunction::CommonTypes(const Conjunction& other) const {
  Types common = types() & other.types();
  if (common == 0) return 0;
  Conjunction both = *this;
  both.nodes_.insert(both.nodes_.end(), other.nodes_.begin(), other.nodes_.end());
  const std::optional<std::vector<const Json*>> values = both.Values();
  if (!values) return common;
  common = 0;
  for (const Json* value : *values) common |= TypeOf(*value);
  return common;
}

bool Conjunction::Declares(std::string_view name) const {
  return std::ranges::any_of(
      nodes_, [=](const SchemaNode* node) { return node->properties.contains(name); });
}

bool Conjunction::HasPropertyBarredBy(const Conjunction& other) const {
  return std::ranges::any_of(nodes_, [&](const SchemaNode* node) {
    return std::ranges::any_of(node->required, [&](std::string_view name) {
      return context_->Spend(1) && Conjunction(other.OfProperty(name), *context_).types() == 0;
    });
  });
}

// Whether no value meets both. To that end, both may come to require a property in which they
// differ.
bool Conjunction::SetApart(Conjunction& other) {
  const Types common = CommonTypes(other);
  if (common != kObject) return common == 0;
  for (const SchemaNode* node : nodes_) {
    for (const std::string_view name : node->property_order) {
      if (!context_->Spend(other.nodes_.size())) return false;
      if (!other.Declares(name)) continue;
      const Conjunction ours(OfProperty(name), *context_);
      const Conjunction theirs(other.OfProperty(name), *context_);
      if (ours.types() == 0 || theirs.types() == 0 || ours.CommonTypes(theirs) != 0) continue;
      for (Conjunction* branch : {this, &other}) {
        if (std::ranges::count(branch->discriminators_, name) == 0)
          branch->discriminators_.push_back(name);
      }
      return true;
    }
  }
  return HasPropertyBarredBy(other) || other.HasPropertyBarredBy(*this);
}

}  // namespace nybble::grammar
