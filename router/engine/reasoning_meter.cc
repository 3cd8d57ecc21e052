#include "router/engine/reasoning_meter.h"

#include <algorithm>

namespace nybble::engine {
namespace {

// Reasoning comes before the answer, after at most a header such as "<|start|>assistant". Its
// marker in the middle of an answer is only text, into which no closing tokens may be forced.
constexpr size_t kMaxBytesBeforeReasoning = 24;

}  // namespace

void ReasoningMeter::Push(TokenId id, std::string_view text) {
  closed_ = id == forced() ? (closed_ + 1) % budget_->closing.size() : 0;
  if (inside_) ++spent_;
  text_ += text;
  const std::string& marker = inside_ ? budget_->end : budget_->begin;
  const size_t found = text_.find(marker);
  if (found != std::string::npos && (inside_ || found <= kMaxBytesBeforeReasoning)) {
    text_.erase(0, found + marker.size());
    inside_ = !inside_;
  } else if (inside_) {
    text_.erase(0, text_.size() - std::min(text_.size(), marker.size()));
  } else {
    text_.resize(std::min(text_.size(), kMaxBytesBeforeReasoning + marker.size()));
  }
}

TokenId ReasoningMeter::forced() const {
  const bool closes = closed_ > 0 || (inside_ && spent_ >= budget_->tokens);
  return closes && !budget_->closing.empty() ? budget_->closing[closed_] : kNoToken;
}

}  // namespace nybble::engine
