# Compiler and linker settings shared by every target.

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
set(CMAKE_CXX_FLAGS_RELEASE -O2)

# The prebuilt Abseil has no debug Mutex, so NDEBUG is set in every build type. Assert with CHECK.
add_compile_definitions(NDEBUG)

# Output is bit-identical across batch shapes only if the compiler never fuses a multiply and an
# add in one loop and not in its twin. Kernels ask for fused operations by name.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-ffp-contract=off;-Wall;-Wextra;-Wno-missing-field-initializers>")

if(NYBBLE_SANITIZER)
  add_compile_options(-fsanitize=${NYBBLE_SANITIZER} -fno-sanitize-recover=all -g1)
  # With these checks GCC cannot compile Abseil's hash maps.
  add_compile_options(-fno-sanitize=null,nonnull-attribute,returns-nonnull-attribute)
  add_link_options(-fsanitize=${NYBBLE_SANITIZER})
  add_compile_definitions(NDEBUG_SANITIZER) # Keeps Abseil's hash maps as the library was built.
endif()

find_program(CCACHE_PROGRAM ccache)
if(CCACHE_PROGRAM AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

find_program(MOLD_PROGRAM ld.mold)
if(MOLD_PROGRAM)
  get_filename_component(mold_folder ${MOLD_PROGRAM} DIRECTORY)
  add_link_options(-fuse-ld=mold -B${mold_folder})
endif()
