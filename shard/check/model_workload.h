// Lists the kernels that one shard of a model will use.
#ifndef NYBBLE_SHARD_CHECK_MODEL_WORKLOAD_H_
#define NYBBLE_SHARD_CHECK_MODEL_WORKLOAD_H_

#include "common/model_config.h"
#include "common/options.h"
#include "kernels/check/workload.h"
#include "shard/model/decoder.h"

namespace nybble {

// The weights need not be loaded yet.
Workload WorkloadOf(const Decoder::Model& model, const ServeOptions& options,
                    const WorkLimits& limits, int logit_rows);

}  // namespace nybble

#endif  // NYBBLE_SHARD_CHECK_MODEL_WORKLOAD_H_
