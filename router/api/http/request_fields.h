// Gives a route the members of a request's object by the table of fields, so that none is dropped.
#ifndef NYBBLE_ROUTER_API_HTTP_REQUEST_FIELDS_H_
#define NYBBLE_ROUTER_API_HTTP_REQUEST_FIELDS_H_

#include <string_view>
#include <vector>

#include "common/base/json_cursor.h"
#include "router/api/http/field_table.h"

namespace nybble::http_api {

// A route reads the fields that it has, and then calls RefuseUnread. Errors are recorded in the
// document. The name of a member that the table lacks is logged, once for the whole process.
class RequestFields {
 public:
  // `own` has, between spaces, the names of members that the table is not to judge, since they mean
  // something else on this route. It must outlive this object.
  explicit RequestFields(const JsonCursor& object, std::string_view own = "");

  // Treats the members of `object` as further members of the first.
  void Add(const JsonCursor& object);

  // A field that works, under whichever alias it was given. Of two, one that is off gives way,
  // and otherwise they must agree.
  JsonCursor operator[](std::string_view name);

  // The same. If the field was given, `spelling` becomes the alias used, for later errors.
  JsonCursor Get(std::string_view name, std::string_view& spelling);

  // Whether it was given under this very name.
  bool Has(std::string_view name) const;

  // Fails for a field that was given, has not been read, and is not off.
  void RefuseUnread() const;

 private:
  struct Member {
    bool is_off() const { return known->rule->is_off(field.json()); }

    const KnownField* known;
    JsonCursor field;
    bool was_read = false;
  };

  JsonCursor object_;
  std::string_view own_;
  std::vector<Member> members_;
};

}  // namespace nybble::http_api

#endif  // NYBBLE_ROUTER_API_HTTP_REQUEST_FIELDS_H_
