# A project that uses the installed SDK.
cmake_minimum_required(VERSION 3.20)
project(nybble_examples C CXX)

find_package(nybble REQUIRED)

foreach(example generate stream_chat)
  add_executable(${example} ${example}.cc)
  target_link_libraries(${example} PRIVATE nybble::client)
endforeach()
