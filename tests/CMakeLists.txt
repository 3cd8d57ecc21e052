include(GoogleTest)

add_subdirectory(common)
add_subdirectory(kernels)
add_subdirectory(shard)
add_subdirectory(router)
add_subdirectory(cli)
add_subdirectory(e2e)
add_subdirectory(bench)
