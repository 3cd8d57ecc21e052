nybble_test(sdk_test SOURCES client_test.cc messages_test.cc DEPS nybble::client nybble_api_proto)
