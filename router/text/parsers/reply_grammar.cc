#include "router/text/parsers/reply_grammar.h"

#include <string>
#include <utility>
#include <vector>

#include "router/text/parsers/scanning.h"

namespace nybble::parsers {
namespace {

using tags::Either;
using tags::Literal;
using tags::Matching;
using tags::Tag;
using tags::Then;

Tag LittleSpace() { return Matching(" "); }

// From the end of an opener to the end of the answer.
Tag CallsTag(const ReplySpec& spec) {
  const CallFormat& format = *spec.format.calls;
  std::vector<Tag> tools;
  for (const ToolSpec& tool : spec.tools) {
    tools.push_back(Then(Literal(tool.name), tags::MatchingAny(format.after_name), tool.arguments));
  }
  Tag call = Then(Matching(format.before_name), tags::Choice(std::move(tools)),
                  tags::MatchingAny(format.after_arguments));
  Tag more;
  if (format.separator && spec.allows_several_calls) {
    more = tags::Repeated(Then(Matching(*format.separator), call));
  }
  // Without the last space, a model that ends on a line feed would be held to one more call.
  return Then(std::move(call), std::move(more), Matching(format.closer), LittleSpace());
}

// Everything that may come before the calls, or in their place. An answer is
//
//   reasoning? text  |  reasoning? text? opener CALLS  |  unclosed-reasoning opener CALLS
class Prose {
 public:
  Prose(const ReplySpec& spec, const Tag& constraint)
      : spec_(spec),
        constraint_(constraint),
        reasoning_(spec.format.reasoning),
        channels_(spec.start == ReplyStart::kInText ? nullptr : spec.format.channels()) {
    for (const Marker& marker : spec.markers) excluded_.push_back(marker.name);
    if (const Channels* channels = spec.format.channels()) {
      excluded_.emplace_back(channels->message_end);
    }
    if (spec.format.calls == nullptr) return;
    for (const Opener& opener : spec.format.calls->openers) {
      (opener.only_at_start ? start_triggers_ : excluded_).emplace_back(opener.trigger);
    }
  }

  // Null if a call is required.
  Tag WithoutCalls() const { return spec_.requires_call ? Tag() : AfterAnyReasoning(&Prose::Text); }

  // Up to the end of the opener.
  Tag BeforeCalls() const {
    Tag from_reasoning;
    if (Tag openers = Openers(/*at_start=*/false);
        may_reason() && !spec_.limits_reasoning && !openers.is_null()) {
      from_reasoning = Then(OpenReasoning(), std::move(openers));
    }
    return Either(AfterAnyReasoning(&Prose::Preface), std::move(from_reasoning));
  }

 private:
  bool may_reason() const {
    return reasoning_ != nullptr &&
           (spec_.start == ReplyStart::kFresh || spec_.start == ReplyStart::kInReasoning);
  }

  Tag OpenReasoning() const {
    std::vector<std::string> excluded = excluded_;
    excluded.emplace_back(reasoning_->end);
    Tag begin;
    if (spec_.start == ReplyStart::kFresh) begin = Then(LittleSpace(), Literal(reasoning_->begin));
    return Then(std::move(begin), tags::AnyText(excluded));
  }

  // `part` is told whether reasoning comes before it.
  Tag AfterAnyReasoning(Tag (Prose::*part)(bool) const) const {
    if (!may_reason()) return (this->*part)(false);
    return Either(Then(OpenReasoning(), Literal(reasoning_->end), (this->*part)(true)),
                  spec_.start == ReplyStart::kFresh ? (this->*part)(false) : Tag());
  }

  // Text that the parser takes neither for reasoning nor for a call.
  Tag FreeText(bool follows_reasoning) const {
    std::vector<std::string> excluded = excluded_;
    if (may_reason() && !follows_reasoning) excluded.emplace_back(reasoning_->begin);
    Tag text = tags::AnyText(excluded);
    if (channels_ != nullptr || start_triggers_.empty() || spec_.start == ReplyStart::kInText) {
      return text;
    }
    std::vector<std::string> prefixes = std::move(excluded);
    prefixes.insert(prefixes.end(), start_triggers_.begin(), start_triggers_.end());
    for (const char space : kWhiteSpace) prefixes.emplace_back(1, space);
    return Then(tags::Regex(R"([ \t\r\n]*)"),
                tags::Optional(Then(tags::StartUnlike(prefixes), std::move(text))));
  }

  Tag Text(bool follows_reasoning) const {
    Tag header = Literal(channels_ != nullptr ? channels_->answer : "");
    if (!spec_.is_constrained) return Then(std::move(header), FreeText(follows_reasoning));
    return Then(Literal(follows_reasoning ? reasoning_->gap : ""), std::move(header), constraint_);
  }

  Tag Preface(bool follows_reasoning) const {
    Tag at_once = Then(LittleSpace(), Openers(/*at_start=*/true));
    if (spec_.requires_call || spec_.is_constrained) return at_once;
    const Channels* channels = spec_.format.channels();
    Tag after_text = channels != nullptr ? Then(Literal(channels->message_end), at_once)
                                         : Openers(/*at_start=*/false);
    if (!after_text.is_null()) {
      after_text = Then(Literal(channels_ != nullptr ? channels_->preface : ""),
                        FreeText(follows_reasoning), std::move(after_text));
    }
    const bool continues_text = spec_.start == ReplyStart::kInText && !after_text.is_null();
    return continues_text ? after_text : Either(std::move(at_once), std::move(after_text));
  }

  Tag Openers(bool at_start) const {
    std::vector<Tag> openers;
    for (const Opener& opener : spec_.format.calls->openers) {
      if (opener.only_at_start && !at_start) continue;
      openers.push_back(Then(Literal(opener.trigger), Matching(opener.rest)));
    }
    return tags::Choice(std::move(openers));
  }

  const ReplySpec& spec_;
  const Tag& constraint_;
  const ReasoningFormat* reasoning_;
  const Channels* channels_;           // Null once the prompt has given the text its header.
  std::vector<std::string> excluded_;  // From reasoning and from free text.
  std::vector<std::string> start_triggers_;
};

}  // namespace

Tag ReplyTag(const ReplySpec& spec, const Tag& constraint) {
  const Prose prose(spec, constraint);
  if (spec.tools.empty()) return prose.WithoutCalls();
  return Either(prose.WithoutCalls(), Then(prose.BeforeCalls(), CallsTag(spec)));
}

}  // namespace nybble::parsers
