#include "router/scheduler/scheduler.h"

#include <gtest/gtest.h>

#include <memory>
#include <thread>
#include <utility>
#include <vector>

#include "tests/router/scheduler/fake_executor.h"
#include "tests/router/scheduler/recorder.h"

namespace nybble {
namespace {

constexpr Capacity kCapacity = {.slots = 2,
                                .open_pages = 5,
                                .sealed_pages = 3,
                                .seals_pages = true,
                                .max_step_tokens = 34,
                                .max_total_tokens = 256};

class SchedulerTest : public testing::Test {
 protected:
  std::shared_ptr<Recorder> Submit(SequenceRequest request) {
    auto recorder = Record(request);
    request.ticket = scheduler_.Reserve().value();
    CHECK_OK(scheduler_.Submit(std::move(request)));
    return recorder;
  }

  FakeExecutor executor_{kCapacity};
  Scheduler scheduler_{executor_, {.max_concurrent_requests = 4, .max_batch_prefill_tokens = 32}};
};

// As many clients as places: none is refused, because a place is free before its client hears.
TEST_F(SchedulerTest, ServesClientsOnManyThreads) {
  std::vector<std::jthread> clients;
  for (int client = 0; client < 4; ++client) {
    clients.emplace_back([this, client] {
      for (int i = 1; i <= 30; ++i) {
        const auto request = Submit(MakeRequest(i + client, 7 * i));
        request->flushed_end.wait();
        EXPECT_EQ(request->tokens, request->expected);
      }
    });
  }
  clients.clear();
  EXPECT_EQ(scheduler_.load().used_pages, 0);
  EXPECT_EQ(scheduler_.load().running, 0);
}

TEST_F(SchedulerTest, RefusesWhenQueuedPlusRunningReachTheLimit) {
  executor_.SetPaused(true);
  std::vector<std::shared_ptr<Recorder>> requests;
  for (int i = 0; i < 4; ++i) requests.push_back(Submit(MakeRequest(5, 5)));
  EXPECT_EQ(scheduler_.Reserve().status().code(), absl::StatusCode::kResourceExhausted);
  const SchedulerLoad load = scheduler_.load();
  EXPECT_EQ(load.queued + load.running, 4);

  for (int i = 0; i < 3; ++i) requests[i]->cancel = true;
  executor_.SetPaused(false);
  requests[3]->flushed_end.wait();
  EXPECT_EQ(requests[3]->tokens, requests[3]->expected);
  EXPECT_EQ(scheduler_.load().used_pages, 0);
  EXPECT_TRUE(scheduler_.Reserve().ok());
}

TEST_F(SchedulerTest, AnExecutorErrorFailsEveryRequest) {
  executor_.SetPaused(true);
  const std::vector requests = {Submit(MakeRequest(5, 1)), Submit(MakeRequest(100, 9)),
                                Submit(MakeRequest(100, 9)), Submit(MakeRequest(100, 9))};
  executor_.Fail(absl::InternalError("Shard 1 has stopped"));
  for (const auto& request : requests) {
    request->flushed_end.wait();
    EXPECT_EQ(request->error, absl::UnavailableError("Shard 1 has stopped"));
  }
  EXPECT_EQ(scheduler_.Submit(MakeRequest(1, 1)), absl::UnavailableError("Shard 1 has stopped"));
}

TEST_F(SchedulerTest, RequestsWaitWhileTheExecutorRecovers) {
  executor_.SetPaused(true);
  const auto before = Submit(MakeRequest(100, 9));
  executor_.Fail(absl::UnavailableError("Shard 1 has stopped"));
  while (scheduler_.readiness().ok()) std::this_thread::yield();
  EXPECT_TRUE(scheduler_.status().ok());

  const auto during = Submit(MakeRequest(100, 9));
  Submit(MakeRequest(5, 5))->cancel = true;
  while (scheduler_.load().queued != 2) std::this_thread::yield();
  executor_.SetPaused(false);
  for (const auto& request : {before, during}) {
    request->flushed_end.wait();
    EXPECT_EQ(request->tokens, request->expected);
  }
  EXPECT_EQ(scheduler_.load().restarts, 1);
  EXPECT_TRUE(scheduler_.readiness().ok());
}

TEST_F(SchedulerTest, DrainingRefusesNewRequestsAndFinishesTheOpenOnes) {
  executor_.SetPaused(true);
  const auto request = Submit(MakeRequest(5, 5));
  scheduler_.Drain();
  EXPECT_TRUE(absl::IsUnavailable(scheduler_.Reserve().status()));
  EXPECT_FALSE(scheduler_.readiness().ok() || scheduler_.idle());
  executor_.SetPaused(false);
  request->flushed_end.wait();
  EXPECT_EQ(request->tokens, request->expected);
  EXPECT_TRUE(scheduler_.idle());
}

TEST_F(SchedulerTest, StoppingOutranksTheErrorThatInterruptsTheStep) {
  executor_.SetPaused(true);
  const auto request = Submit(MakeRequest(5, 5));
  scheduler_.Stop(absl::UnavailableError("Stopping"));
  executor_.Fail(absl::CancelledError());
  request->flushed_end.wait();
  EXPECT_EQ(request->error, absl::UnavailableError("Stopping"));
}

}  // namespace
}  // namespace nybble
