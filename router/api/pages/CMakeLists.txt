# Each of these files becomes a string literal, in NAME.inc. That happens when configuring, so that
# the linters find them without a build.
set(literals ${CMAKE_CURRENT_BINARY_DIR}/literals)
foreach(name chat.css chat.html chat.js openapi.json)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${name})
  file(READ ${name} text)
  file(WRITE ${literals}/${name}.new "R\"literal(${text})literal\"\n")
  file(COPY_FILE ${literals}/${name}.new ${literals}/${name}.inc ONLY_IF_DIFFERENT)
endforeach()

nybble_library(nybble_pages
  SOURCES pages.cc
  DEPS absl::any_invocable absl::status absl::strings OpenSSL::Crypto)
target_include_directories(nybble_pages SYSTEM PRIVATE ${literals})
