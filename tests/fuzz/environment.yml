# The compiler that has libFuzzer. `./run fuzz` installs it into .env/fuzz.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clangxx=22
  - compiler-rt=22
  - llvm-tools=22
