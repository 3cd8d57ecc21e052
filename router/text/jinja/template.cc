#include "router/text/jinja/template.h"

#include "router/text/jinja/parser.h"
#include "router/text/jinja/renderer.h"
#include "router/text/tokenizer/unicode.h"

namespace nybble::jinja {
namespace {

Value FromJson(const Json& json, const Template::Authored& authored) {
  if (json.is_string()) {
    const auto found = authored.find(&json);
    return found != authored.end() ? found->second : Text(json.get<std::string>());
  }
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_integer() && json.get<double>() < 0x1p63) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_array()) {
    Items items;
    for (const Json& item : json) items.push_back(FromJson(item, authored));
    return items;
  }
  if (json.is_null()) return nullptr;
  Members members;
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    members.emplace_back(key, FromJson(value, authored));
  }
  return members;
}

absl::Status AtLine(int line, std::string_view message) {
  return absl::InvalidArgumentError(absl::StrCat("line ", line, ": ", message));
}

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  if (source.size() > kMaxTemplateBytes) {
    return AtLine(1, absl::StrCat("it is longer than the limit of ", kMaxTemplateBytes, " bytes"));
  }
  if (const size_t valid = text::ValidUtf8Size(source); valid < source.size()) {
    return AtLine(1 + static_cast<int>(std::ranges::count(source.substr(0, valid), '\n')),
                  "it is not UTF-8");
  }
  int line = 1;
  try {
    return Template(source, std::make_shared<const Block>(ParseTemplate(source, line)));
  } catch (const Error& error) {
    return AtLine(line, error.what());
  }
}

absl::StatusOr<Text> Template::Render(const Json& variables, const Authored& authored) const {
  int line = 1;
  try {
    const Budget budget;
    Variables values;
    for (const auto& [name, value] : variables.get_ref<const Json::object_t&>()) {
      values[name] = FromJson(value, authored);
    }
    return RenderBlock(*body_, values, line);
  } catch (const Error& error) {
    return AtLine(line, error.what());
  }
}

}  // namespace nybble::jinja
