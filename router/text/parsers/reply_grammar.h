// The grammar that holds a model to what ReplyParser can read.

#ifndef NYBBLE_ROUTER_TEXT_PARSERS_REPLY_GRAMMAR_H_
#define NYBBLE_ROUTER_TEXT_PARSERS_REPLY_GRAMMAR_H_

#include "router/text/parsers/reply_spec.h"
#include "router/text/parsers/tags.h"

namespace nybble::parsers {

// The whole answer, as one of XGrammar's structural tags. Reasoning is free, and so is the text
// unless `constraint`, which is null or goes with ReplySpec::is_constrained, holds it. A call, once
// begun, names one of the tools and meets its schema, and only more calls may follow it.
tags::Tag ReplyTag(const ReplySpec& spec, const tags::Tag& constraint);

}  // namespace nybble::parsers

#endif  // NYBBLE_ROUTER_TEXT_PARSERS_REPLY_GRAMMAR_H_
