add_executable(check_names declarations.cc main.cc tokens.cc)
target_include_directories(check_names PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(check_names PRIVATE absl::statusor absl::strings)
target_precompile_headers(check_names REUSE_FROM nybble_headers)
set_target_properties(check_names PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tools)

# The headers in tests/simt/include replace the product's of the same name.
set(rules sdk=- sdk/cpp/examples=* sdk/cpp/include=nybble sdk/cpp/src=nybble
  router/text/grammar/worker/xgrammar=xgrammar
  tests=* tests/simt/include=- tools/names=nybble::names)
foreach(folder ${NYBBLE_FOLDERS})
  list(APPEND rules "${folder}=nybble::${NYBBLE_NAMESPACE_${folder}}")
endforeach()
nybble_check_names(nybble_names ${rules}) # Every program waits for it.
