// A double of non-blocking NCCL, between threads or processes of one host.
//
// Every call is "in progress" until it has been polled, and only then is on the stream. A
// collective whose peer has gone waits for ever, as a real one may.
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <memory>
#include <span>

#include "absl/log/check.h"
#include "absl/strings/str_format.h"
#include "tests/simt/allocations.h"
#include "tests/simt/machine.h"
#include "tests/simt/stream.h"

namespace {

enum class Kind { kAllReduce, kAllGather, kBroadcast };

struct Collective {
  size_t bytes() const { return count * (type == ncclBfloat16 ? 2 : 4); }

  const char* Name() const {
    if (kind == Kind::kAllReduce) return type == ncclBfloat16 ? "AllReduce bf16" : "AllReduce fp32";
    return kind == Kind::kAllGather ? "AllGather" : "Broadcast";
  }

  Kind kind;
  const void* from;
  void* to;
  size_t count;  // Of the values that each rank posts.
  ncclDataType_t type;
};

struct Mailbox {
  std::atomic<bool> joined;
  std::atomic<bool> left;
  std::atomic<uint64_t> posted;
  std::atomic<uint64_t> finished;
  Collective collective;
  alignas(float) std::array<std::byte, 256 << 20> values;  // Only what is touched takes memory.
};

// As in a ring, each rank's addition rounds again.
uint16_t AddBf16(uint16_t a, uint16_t b) {
  const float sum =
      std::bit_cast<float>(uint32_t{a} << 16) + std::bit_cast<float>(uint32_t{b} << 16);
  int exponent = 0;
  const float significand = std::nearbyint(std::ldexp(std::frexp(sum, &exponent), 8));
  return std::bit_cast<uint32_t>(std::ldexp(significand, exponent - 8)) >> 16;
}

template <typename Value>
void Accumulate(const Collective& collective, const Mailbox& box, auto add) {
  const std::span sums(static_cast<Value*>(collective.to), collective.count);
  const std::span terms(reinterpret_cast<const Value*>(box.values.data()), collective.count);
  std::ranges::transform(sums, terms, sums.begin(), add);
}

struct Member {
  ~Member() { munmap(mailboxes.data(), mailboxes.size_bytes()); }

  bool Advance(const Collective& collective);

  std::span<Mailbox> mailboxes;
  int rank = 0;
  bool aborted = false;
};

bool Member::Advance(const Collective& collective) {
  if (aborted) return true;
  Mailbox& ours = mailboxes[rank];
  const uint64_t round = ours.finished + 1;
  const auto [kind, from, to, count, type] = collective;
  const size_t bytes = collective.bytes();
  if (ours.posted < round) {
    if (std::ranges::any_of(mailboxes, [&](Mailbox& box) { return box.finished + 1 < round; })) {
      return false;
    }
    CHECK_LE(bytes, ours.values.size());
    ours.collective = collective;
    std::memcpy(ours.values.data(), from, bytes);
    ours.posted = round;
  }
  if (std::ranges::any_of(mailboxes, [&](Mailbox& box) { return box.posted < round; }))
    return false;

  for (size_t source = 0; source < mailboxes.size(); ++source) {
    const Mailbox& box = mailboxes[source];
    CHECK(box.collective.kind == kind && box.collective.count == count &&
          box.collective.type == type)
        << "the ranks call different collectives";
    if (kind == Kind::kAllGather || source == 0) {
      std::memcpy(static_cast<std::byte*>(to) + source * bytes, box.values.data(), bytes);
    } else if (kind == Kind::kAllReduce && type == ncclBfloat16) {
      Accumulate<uint16_t>(collective, box, AddBf16);
    } else if (kind == Kind::kAllReduce) {
      Accumulate<float>(collective, box, std::plus());
    }
  }
  if (kind == Kind::kAllReduce && rank == 0) {
    ++simt::TheCounts().all_reduces;
    simt::TheCounts().all_reduced_bytes += static_cast<int64_t>(bytes);
  }
  ours.finished = round;
  return true;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): these are NCCL's names.
struct ncclComm {
  std::shared_ptr<Member> member;  // Also held by each task, in a graph or on the stream.
  cudaStream_t stream = nullptr;
  std::optional<Collective> in_progress;
};

namespace {

ncclResult_t Start(const Collective& collective, ncclComm_t comm, cudaStream_t stream) {
  const size_t bytes = collective.bytes();
  const size_t copies = collective.kind == Kind::kAllGather ? comm->member->mailboxes.size() : 1;
  simt::Allocation* written = simt::Find(collective.to, copies * bytes, stream->gpu);
  if (comm->in_progress || written == nullptr ||
      simt::Find(collective.from, bytes, stream->gpu) == nullptr) {
    return ncclInvalidArgument;
  }
  written->written_by_kernel = true;
  comm->stream = stream;
  comm->in_progress = collective;
  return ncclInProgress;
}

}  // namespace

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclSystemError) return "unhandled system error";
  return result == ncclRemoteError ? "a remote process exited" : "an invalid call";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return ""; }

// The id is the path of an anonymous file, which lives as long as this process.
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  absl::SNPrintF(id->internal, sizeof(id->internal), "/proc/%d/fd/%d", getpid(),
                 memfd_create("nccl", MFD_CLOEXEC));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->blocking != 0) return ncclInvalidUsage;
  if (simt::TheMachine().nccl_fails != 0) return ncclSystemError;
  const size_t bytes = ranks * sizeof(Mailbox);
  const int file = open(id.internal, O_RDWR | O_CLOEXEC);
  if (file < 0 || ftruncate(file, static_cast<off_t>(bytes)) != 0) return ncclSystemError;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  PCHECK(memory != MAP_FAILED);
  close(file);
  *comm = new ncclComm{std::make_shared<Member>()};
  Member& member = *(*comm)->member;
  member.mailboxes = {static_cast<Mailbox*>(memory), static_cast<size_t>(ranks)};
  member.rank = rank;
  member.mailboxes[rank].joined = true;
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  if (comm->in_progress) {
    const Collective collective = *comm->in_progress;
    const simt::Occasion occasion{collective.Name(), comm->stream->gpu,
                                  comm->stream->captured.has_value()};
    comm->stream->Enqueue([member = comm->member, collective, occasion] {
      const simt::InjectedFault& fault = simt::TheMachine().fault;
      if (fault.hangs && !member->aborted && fault.Strikes(occasion)) return false;
      if (!member->Advance(collective)) return false;
      // A bit of the first value's exponent.
      if (!fault.hangs && fault.Strikes(occasion)) {
        static_cast<std::byte*>(collective.to)[collective.bytes() / collective.count - 1] ^=
            std::byte{1};
      }
      return true;
    });
    comm->in_progress.reset();
  }
  *state = ncclSuccess;
  for (const Mailbox& mailbox : comm->member->mailboxes) {
    if (!mailbox.joined) *state = ncclInProgress;
    if (mailbox.left && simt::TheMachine().peers_are_noticed != 0) *state = ncclRemoteError;
  }
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Member& member = *comm->member;
  member.aborted = true;
  member.mailboxes[member.rank].left = true;
  if (comm->stream != nullptr) comm->stream->Drain();
  CHECK_EQ(comm->member.use_count(), 1)
      << "aborting would wait for ever for a graph to be destroyed";
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
  if ((type != ncclFloat32 && type != ncclBfloat16) || operation != ncclSum)
    return ncclInvalidArgument;
  return Start({Kind::kAllReduce, from, to, count, type}, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  if (type != ncclFloat32) return ncclInvalidArgument;
  return Start({Kind::kAllGather, from, to, count, type}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  if (root != 0 || type != ncclInt32) return ncclInvalidArgument;
  return Start({Kind::kBroadcast, from, to, count, type}, comm, stream);
}
// NOLINTEND(readability-identifier-naming)
