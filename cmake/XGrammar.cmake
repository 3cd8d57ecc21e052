# XGrammar, from its makers' source release (tools/sources.sh). Its own CMake files would force
# Python bindings, -Werror and link-time optimization.

set(NYBBLE_XGRAMMAR_DIR ${PROJECT_SOURCE_DIR}/.env/xgrammar CACHE PATH "XGrammar's unpacked source")
if(NOT EXISTS ${NYBBLE_XGRAMMAR_DIR}/include/xgrammar/xgrammar.h)
  message(FATAL_ERROR "${NYBBLE_XGRAMMAR_DIR} lacks XGrammar's source; see docs/development.md")
endif()

file(GLOB xgrammar_sources ${NYBBLE_XGRAMMAR_DIR}/cpp/*.cc
  ${NYBBLE_XGRAMMAR_DIR}/cpp/converter_ext/*.cc ${NYBBLE_XGRAMMAR_DIR}/cpp/support/*.cc)

# One line is corrected, in a copy: a JSON string of bounded length may hold no raw control character.
# No pattern can say that instead, since only this rule gets its masks quickly.
set(converter ${NYBBLE_XGRAMMAR_DIR}/cpp/json_schema_converter.cc)
set(corrected ${PROJECT_BINARY_DIR}/xgrammar/json_schema_converter.cc)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${converter})
file(READ ${converter} original_text)
string(REPLACE [[{'\r', '\r'}, {'\n', '\n'}}, true);]] [[{0, 0x1f}}, true);  // Changed by Nybble.]]
  corrected_text "${original_text}")
if(corrected_text STREQUAL original_text)
  message(FATAL_ERROR "${converter} lacks the line that cmake/XGrammar.cmake corrects")
endif()
file(WRITE ${corrected}.new "${corrected_text}")
file(COPY_FILE ${corrected}.new ${corrected} ONLY_IF_DIFFERENT)
set_source_files_properties(${corrected} PROPERTIES INCLUDE_DIRECTORIES ${NYBBLE_XGRAMMAR_DIR}/cpp)
list(REMOVE_ITEM xgrammar_sources ${converter})

add_library(xgrammar STATIC ${xgrammar_sources} ${corrected})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(xgrammar SYSTEM PUBLIC ${NYBBLE_XGRAMMAR_DIR}/include
  ${NYBBLE_XGRAMMAR_DIR}/3rdparty/picojson ${NYBBLE_XGRAMMAR_DIR}/3rdparty/dlpack/include)
# Its messages go to two functions of ours, in router/text/grammar/worker/xgrammar/library_log.cc.
target_compile_definitions(xgrammar PRIVATE XGRAMMAR_ENABLE_CPPTRACE=0 XGRAMMAR_LOG_CUSTOMIZE=1)
target_compile_options(xgrammar PRIVATE -w)
