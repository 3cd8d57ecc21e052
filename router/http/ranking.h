// Orders the sequences of `best_of`.
#ifndef NYBBLE_ROUTER_HTTP_RANKING_H_
#define NYBBLE_ROUTER_HTTP_RANKING_H_

#include <algorithm>
#include <functional>
#include <span>

#include "router/http/generate_call.h"

namespace nybble {

// By the mean log-probability of a token, as both TGI and OpenAI define it.
inline void SortBestFirst(std::span<ChoiceEvents> choices) {
  std::ranges::stable_sort(choices, std::greater(), [](const ChoiceEvents& events) {
    double sum = 0;
    for (const TokenEvent& event : events) sum += event.token.logprob.value_or(0);
    return sum / static_cast<double>(events.size());
  });
}

}  // namespace nybble

#endif  // NYBBLE_ROUTER_HTTP_RANKING_H_
