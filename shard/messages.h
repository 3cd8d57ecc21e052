// Converts between a shard's structs and the messages of the shard protocol.
#ifndef NYBBLE_SHARD_MESSAGES_H_
#define NYBBLE_SHARD_MESSAGES_H_

#include "common/step.h"
#include "nybble/shard/v1/shard.pb.h"
#include "shard/shard.h"

namespace nybble {

void ToWire(const ShardReport& report, shard::v1::Hello& hello);
void ToWire(const ShardReport& report, shard::v1::Ready& ready);
void ToWire(const StepResult& result, shard::v1::StepResult& message);

Step FromWire(const shard::v1::Step& message);

}  // namespace nybble

#endif  // NYBBLE_SHARD_MESSAGES_H_
