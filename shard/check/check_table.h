// The table that `nybble check` prints.
#ifndef NYBBLE_SHARD_CHECK_CHECK_TABLE_H_
#define NYBBLE_SHARD_CHECK_CHECK_TABLE_H_

#include <string>
#include <vector>

#include "kernels/check/finding.h"

namespace nybble {

struct DeviceFindings {
  std::string device;
  std::vector<Finding> findings;
};

// A line for each kernel over all formats and devices, then the first failures, then a summary.
std::string CheckTable(const std::vector<DeviceFindings>& devices);

}  // namespace nybble

#endif  // NYBBLE_SHARD_CHECK_CHECK_TABLE_H_
