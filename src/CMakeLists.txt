grappe_module(base
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE PkgConfig::xxhash PkgConfig::utf8proc ${CMAKE_DL_LIBS})
grappe_module(config USES base PRIVATE tomlplusplus::tomlplusplus)
grappe_module(graph USES config)
grappe_module(models USES graph)
grappe_module(device USES graph)
grappe_module(device/cpu USES device PRIVATE PkgConfig::highway external::dnnl OpenMP::OpenMP_CXX)
grappe_module(comm USES device)
grappe_module(comm/tcp USES comm)
grappe_module(data USES config SUBFOLDERS chat jinja read tokenizer
  PRIVATE PkgConfig::archive PkgConfig::pcre2 PkgConfig::utf8proc simdjson::simdjson ZLIB::ZLIB
  PkgConfig::zstd)
grappe_module(state USES data models SUBFOLDERS export PRIVATE CURL::libcurl OpenSSL::Crypto)
grappe_module(plan USES device models)
grappe_module(observe USES base PRIVATE PkgConfig::isal external::prometheus-cpp-core)
target_include_directories(grappe_observe SYSTEM PRIVATE ${protozero_INCLUDE_DIR})
grappe_embed_page(grappe_observe ${CMAKE_CURRENT_SOURCE_DIR}/observe/page)
grappe_module(health USES device SUBFOLDERS decide sense verify PRIVATE ${CMAKE_DL_LIBS})
grappe_module(train USES comm state plan observe health)
grappe_module(cluster USES train comm_tcp device_cpu SUBFOLDERS agent care doctor peers process show store
  PRIVATE CURL::libcurl OpenSSL::Crypto PkgConfig::httplib)
grappe_module(launch USES cluster SUBFOLDERS k8s slurm sweep PRIVATE OpenSSL::Crypto)
grappe_module(cli USES launch PRIVATE CLI11::CLI11 PROGRAM grappe)

# No step spends its time in these, and they take the longest to compile.
if(CMAKE_BUILD_TYPE STREQUAL "Release")
  foreach(module cluster launch cli)
    target_compile_options(grappe_${module} PRIVATE -O1)
  endforeach()
else()
  target_compile_options(grappe_launch PRIVATE -O0)
endif()
if(CMAKE_BUILD_TYPE STREQUAL "Threads") # or it would watch every vector on its way through the stack
  target_compile_options(grappe_device_cpu PRIVATE -O2)
endif()

set_source_files_properties(base/version.cc PROPERTIES COMPILE_DEFINITIONS
  "GRAPPE_VERSION=\"${PROJECT_VERSION}\";GRAPPE_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")

# AVX-512, AVX2, NEON and a portable fallback. The kernels need vectors of a known size.
target_compile_definitions(grappe_device_cpu PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
target_compile_options(grappe_comm_tcp PRIVATE -ftree-vectorize)
# Highway compiles each kernel file several times over, which a unity build would break.
set_target_properties(grappe_device_cpu PROPERTIES UNITY_BUILD OFF)

if(TARGET external::parquet)
  add_library(grappe_parquet_plugin MODULE data/parquet/plugin.cc)
  set_target_properties(grappe_parquet_plugin PROPERTIES OUTPUT_NAME grappe-parquet
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(grappe_parquet_plugin PRIVATE grappe_data external::parquet)
  add_dependencies(grappe_cli grappe_parquet_plugin)
endif()

if(CMAKE_CUDA_COMPILER)
  grappe_module(device/cuda USES device PUBLIC CUDA::cudart
    PRIVATE CUDA::cublasLt CUDA::nvrtc external::cudnn ${CMAKE_DL_LIBS})
  file(GLOB kernel_sources CONFIGURE_DEPENDS device/cuda/*.cu)
  target_sources(grappe_device_cuda PRIVATE ${kernel_sources})
  target_include_directories(grappe_device_cuda SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
  # The frontend only describes work, and takes half the time to compile this way.
  set_source_files_properties(device/cuda/cudnn.cc PROPERTIES
    COMPILE_OPTIONS -O1 COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)
  grappe_module(comm/nccl USES comm device_cuda PRIVATE external::nccl)

  add_library(grappe_cuda_plugin MODULE cluster/cuda/plugin.cc)
  set_target_properties(grappe_cuda_plugin PROPERTIES
    OUTPUT_NAME grappe-cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_include_directories(grappe_cuda_plugin PRIVATE ${PROJECT_BINARY_DIR}/include/cluster)
  target_link_libraries(grappe_cuda_plugin PRIVATE grappe_comm_nccl)
  target_link_options(grappe_cuda_plugin PRIVATE -Wl,--no-undefined)
  add_dependencies(grappe_cli grappe_cuda_plugin)
endif()
