nybble_test(hub_test SOURCES model_source_test.cc DEPS nybble_hub)
