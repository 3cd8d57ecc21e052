// Looks tensors up in a checkpoint, and keeps track of those that nothing has asked for.
#ifndef NYBBLE_SHARD_LOAD_CHECKPOINT_TENSOR_FINDER_H_
#define NYBBLE_SHARD_LOAD_CHECKPOINT_TENSOR_FINDER_H_

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "shard/load/checkpoint/checkpoint.h"

namespace nybble::load {

// A failed look-up returns an empty value and keeps the first error, so a caller can find several
// tensors and check ok() once, before it reads any of them.
class TensorFinder {
 public:
  explicit TensorFinder(const Checkpoint& checkpoint);

  bool is_random() const { return checkpoint_.records().empty(); }
  bool Has(const std::string& name) const {
    return checkpoint_.records().contains(name) || slices_.contains(name);
  }
  bool HasUnder(const std::string& prefix) const;  // Whether any name has this prefix.

  // An empty record if there is no such tensor.
  const TensorRecord& RecordOf(const std::string& name) const;
  // 0 if there is no such tensor or axis.
  int64_t SizeAlong(const std::string& name, size_t axis) const;

  StoredTensor Floats(const std::string& name, const Shape& shape);
  StoredTensor Find(const std::string& name, const Shape& shape, std::string_view dtype);
  // Returns the raw bytes of a tensor of any type, shaped [n] or [n][1].
  std::string_view Bytes(const std::string& name);
  // Returns the value of a tensor that has one I32 or I64 element.
  int64_t Integer(const std::string& name);
  // A stack is a module whose tensors have `count` members along their first axis. They are named
  // <stack>, <stack>.<part> or <stack>_<part>.
  bool HasStack(const std::string& stack) const { return !TensorsOfStack(stack).empty(); }
  // Makes one member's tensors appear as those of an ordinary module, and returns its name.
  std::string Unstack(const std::string& stack, int member, int count);

  // These mark tensors as used without reading them.
  void Skip(const std::string& name) { unused_.erase(name); }
  void SkipUnder(const std::string& prefix);
  const std::set<std::string>& unused() const { return unused_; }

  // Records the error "the tensor `name` `cause`", unless there is an earlier one.
  void Fail(std::string_view name, std::string_view cause);

  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }

 private:
  std::vector<std::string> TensorsOfStack(const std::string& stack) const;
  StoredTensor Use(const std::string& name, const Shape& shape,
                   std::span<const std::string_view> dtypes);

  const Checkpoint& checkpoint_;
  Checkpoint::Records slices_;  // What Unstack has made.
  std::set<std::string> unused_;
  absl::Status status_;
};

}  // namespace nybble::load

#endif  // NYBBLE_SHARD_LOAD_CHECKPOINT_TENSOR_FINDER_H_
