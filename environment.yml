# The compiler and libraries that build Nybble. `./run` installs them into .env/build.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gxx=14.4
  - cmake=4.4
  - ninja=1.13
  - ccache=4.14
  - mold=2.40
  - pkg-config=0.29
  - libgrpc=1.82.1
  - libprotobuf=7.35.1
  - libabseil=20260526
  - libhwy=1.4.0
  - libcurl=8.23
  - openssl=3
  - zlib=1.3
  - pcre2=10.47
  - libutf8proc=2.11.3
  - libsentencepiece=0.2.1
  - minizip=4.0.10 # The builds of 4.2 overwrite GoogleTest with a copy of their own.
  - openblas=0.3.34
  - nlohmann_json=3.12
  - cli11=2.7
  - libedit=3.1
  - gtest=1.18
  - libboost-devel=1.91
  - cutlass=4.3
