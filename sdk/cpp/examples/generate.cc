// Continues a prompt. Usage: generate [HOST:PORT]
#include <iostream>

#include "nybble/client.h"

int main(int argc, char** argv) {
  const nybble::Client client(argc > 1 ? argv[1] : nybble::kDefaultAddress);
  const absl::StatusOr<nybble::Response> response = client.Generate(
      "The capital of France is", {.max_new_tokens = 16}, {.timeout = absl::Minutes(5)});
  if (!response.ok()) {
    std::cerr << response.status() << '\n';
    return 1;
  }
  std::cout << response->text << '\n';
}
