// Prints an answer as it is written. Usage: stream_chat [HOST:PORT]
#include <iostream>

#include "nybble/client.h"

int main(int argc, char** argv) {
  const nybble::Client client(argc > 1 ? argv[1] : nybble::kDefaultAddress);
  const nybble::Chat chat{.messages = {{.role = "user", .content = "Name three rivers."}}};
  for (const auto& chunk : client.GenerateStream(chat, {.max_new_tokens = 32})) {
    if (!chunk.ok()) {
      std::cerr << chunk.status() << '\n';
      return 1;
    }
    std::cout << chunk->text << std::flush;
  }
  std::cout << '\n';
}
