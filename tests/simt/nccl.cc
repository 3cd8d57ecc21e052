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
#include <cstring>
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
  Kind kind;
  const void* from;
  void* to;
  size_t count;  // Of 4-byte values that each rank posts.
};

struct Mailbox {
  std::atomic<bool> joined;
  std::atomic<bool> left;
  std::atomic<uint64_t> posted;
  std::atomic<uint64_t> finished;
  Kind kind;
  size_t count;
  std::array<float, 16 << 20> values;
};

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
  const auto [kind, from, to, count] = collective;
  if (ours.posted < round) {
    if (std::ranges::any_of(mailboxes, [&](Mailbox& box) { return box.finished + 1 < round; })) {
      return false;
    }
    CHECK_LE(count, ours.values.size());
    ours.kind = kind;
    ours.count = count;
    std::memcpy(ours.values.data(), from, 4 * count);
    ours.posted = round;
  }
  if (std::ranges::any_of(mailboxes, [&](Mailbox& box) { return box.posted < round; }))
    return false;

  auto* out = static_cast<float*>(to);
  for (size_t source = 0; source < mailboxes.size(); ++source) {
    const Mailbox& box = mailboxes[source];
    CHECK(box.kind == kind && box.count == count) << "the ranks call different collectives";
    if (kind == Kind::kAllGather || source == 0) {
      std::memcpy(out + source * count, box.values.data(), 4 * count);
    } else if (kind == Kind::kAllReduce) {
      for (size_t i = 0; i < count; ++i) out[i] += box.values[i];
    }
  }
  if (kind == Kind::kAllReduce && rank == 0) ++simt::TheCounts().all_reduces;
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

ncclResult_t Start(const Collective& collective, ncclDataType_t type, ncclComm_t comm,
                   cudaStream_t stream) {
  const size_t bytes = 4 * collective.count;
  const size_t copies = collective.kind == Kind::kAllGather ? comm->member->mailboxes.size() : 1;
  simt::Allocation* written = simt::Find(collective.to, copies * bytes, stream->gpu);
  if (comm->in_progress || (type != ncclFloat32 && type != ncclInt32) || written == nullptr ||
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
    comm->stream->Enqueue([member = comm->member, collective = *comm->in_progress] {
      return member->Advance(collective);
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
  if (type != ncclFloat32 || operation != ncclSum) return ncclInvalidArgument;
  return Start({Kind::kAllReduce, from, to, count}, type, comm, stream);
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Start({Kind::kAllGather, from, to, count}, type, comm, stream);
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  if (root != 0) return ncclInvalidArgument;
  return Start({Kind::kBroadcast, from, to, count}, type, comm, stream);
}
// NOLINTEND(readability-identifier-naming)
