// The documents that are compiled into the router. They say nothing of a server or its model.

#ifndef NYBBLE_ROUTER_API_PAGES_PAGES_H_
#define NYBBLE_ROUTER_API_PAGES_PAGES_H_

#include "router/net/exchange.h"

namespace nybble::pages {

// One file, whose policy lets it run only its own script and call only its own server.
net::HttpResponse ChatPage();

net::HttpResponse OpenApiFile();

}  // namespace nybble::pages

#endif  // NYBBLE_ROUTER_API_PAGES_PAGES_H_
