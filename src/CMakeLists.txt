# From the bottom up. docs/architecture.md says what each module is for.
grappe_module(base
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE PkgConfig::xxhash PkgConfig::utf8proc)
grappe_module(io USES base SUBFOLDERS s3
  PRIVATE CURL::libcurl OpenSSL::Crypto PkgConfig::expat ${CMAKE_DL_LIBS})
grappe_module(config USES io PRIVATE tomlplusplus::tomlplusplus)
grappe_module(ir USES base SUBFOLDERS ops)
grappe_module(models USES ir SUBFOLDERS families)
grappe_module(objectives USES ir)
grappe_module(optim USES ir config)
grappe_module(compile USES optim SUBFOLDERS passes)
grappe_module(backend USES ir io SUBFOLDERS rows)
grappe_module(backend/reference USES backend SUBFOLDERS ops)
grappe_module(backend/cpu USES backend PRIVATE PkgConfig::highway external::dnnl)
grappe_module(comm USES backend compile)
grappe_module(comm/host USES comm)
grappe_module(data USES config SUBFOLDERS chat jinja read tokenizer
  PRIVATE PkgConfig::archive PkgConfig::pcre2 PkgConfig::utf8proc simdjson::simdjson ZLIB::ZLIB
  PkgConfig::zstd)
grappe_module(checkpoint USES compile)
grappe_module(interop USES checkpoint data models SUBFOLDERS export hub PRIVATE OpenSSL::Crypto)
grappe_module(plan USES backend compile models objectives)
grappe_module(observe USES io PRIVATE OpenSSL::Crypto PkgConfig::isal)
target_include_directories(grappe_observe SYSTEM PRIVATE ${protozero_INCLUDE_DIR})
grappe_module(health USES backend_reference config SUBFOLDERS checks policies sensors
  PRIVATE ${CMAKE_DL_LIBS})
grappe_module(runtime USES checkpoint comm data health plan HIDES backend_cpu comm_host)
grappe_module(resolve USES interop observe plan)
grappe_module(infer USES observe runtime)
grappe_module(infer/serve USES infer interop PRIVATE PkgConfig::httplib)
grappe_module(train USES infer resolve)
grappe_module(cluster/coordinator USES observe runtime)
grappe_module(cluster/store USES cluster_coordinator PRIVATE OpenSSL::Crypto)
grappe_module(cluster/snapshots USES cluster_coordinator PRIVATE OpenSSL::Crypto PkgConfig::httplib)
grappe_module(cluster/devices USES cluster_coordinator)
grappe_module(cluster/control USES cluster_coordinator)
grappe_module(cluster/worker USES cluster_control cluster_snapshots train HIDES comm_host)
grappe_module(cluster/supervisor USES cluster_devices cluster_store cluster_worker)
grappe_module(dashboard USES cluster_supervisor
  PRIVATE PkgConfig::httplib external::prometheus-cpp-core)
grappe_embed_page(grappe_dashboard ${CMAKE_CURRENT_SOURCE_DIR}/dashboard/page)
grappe_module(doctor USES cluster_supervisor HIDES comm_host)
grappe_module(launch USES cluster_supervisor HIDES backend_cpu SUBFOLDERS k8s slurm sweep PRIVATE OpenSSL::Crypto)
grappe_module(cli USES dashboard doctor infer_serve launch HIDES backend_cpu SUBFOLDERS commands
  PRIVATE CLI11::CLI11 PROGRAM grappe)

# No step spends its time in these, and they take the longest to compile.
foreach(module interop resolve infer_serve cluster_coordinator cluster_store cluster_snapshots cluster_devices
        cluster_control cluster_worker cluster_supervisor dashboard doctor launch cli)
  if(CMAKE_BUILD_TYPE STREQUAL "Release")
    target_compile_options(grappe_${module} PRIVATE -O1)
  elseif(CMAKE_BUILD_TYPE STREQUAL "Sanitize" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # The same checks, as calls, compile a fifth faster.
    target_compile_options(grappe_${module} PRIVATE --param=asan-instrumentation-with-call-threshold=0)
  endif()
endforeach()
if(NOT CMAKE_BUILD_TYPE STREQUAL "Release")
  target_compile_options(grappe_launch PRIVATE -O0)
endif()
if(CMAKE_BUILD_TYPE STREQUAL "Threads") # or it would watch every vector on its way through the stack
  target_compile_options(grappe_backend_cpu PRIVATE -O2)
endif()

set_source_files_properties(base/version.cc PROPERTIES COMPILE_DEFINITIONS
  "GRAPPE_VERSION=\"${PROJECT_VERSION}\";GRAPPE_COMPILER=\"${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}\"")

# AVX-512, AVX2, NEON and a portable fallback. The kernels need vectors of a known size. The bits
# below HWY_AVX3 are its variants, whose builds would lack the kernels for bf16.
target_compile_definitions(grappe_backend_cpu PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|(HWY_AVX3-1)|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
foreach(module backend_cpu infer interop)
  target_compile_options(grappe_${module} PRIVATE -fopenmp-simd)
endforeach()
target_compile_options(grappe_comm_host PRIVATE -ftree-vectorize)
# Highway compiles each kernel file several times over, which a unity build would break.
set_target_properties(grappe_backend_cpu PROPERTIES UNITY_BUILD OFF)

if(TARGET external::parquet)
  add_library(grappe_parquet_plugin MODULE data/parquet/plugin.cc)
  set_target_properties(grappe_parquet_plugin PROPERTIES OUTPUT_NAME grappe-parquet
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(grappe_parquet_plugin PRIVATE grappe_data external::parquet)
  add_dependencies(grappe_cli grappe_parquet_plugin)
endif()

if(CMAKE_CUDA_COMPILER)
  grappe_module(backend/cuda USES backend PUBLIC CUDA::cudart
    PRIVATE CUDA::cublasLt CUDA::nvrtc external::cudnn ${CMAKE_DL_LIBS})
  target_include_directories(grappe_backend_cuda SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
  # The frontend only describes work, and takes half the time to compile this way.
  set_source_files_properties(backend/cuda/cudnn.cc PROPERTIES
    COMPILE_OPTIONS -O1 COMPILE_DEFINITIONS CUDNN_FRONTEND_SKIP_JSON_LIB)
  # Their kernels spill a few addresses, and no sums.
  set_source_files_properties(backend/cuda/tiled_delta_rule.cu backend/cuda/tiled_delta_gradients.cu
    PROPERTIES COMPILE_OPTIONS -Xptxas=--disable-warnings)
  # The emulated GPU of the tests is built without CUTLASS. Hopper's instructions need a target of their own.
  add_library(grappe_hopper_kernels OBJECT backend/cuda/cutlass/hopper.cu)
  set_target_properties(grappe_hopper_kernels PROPERTIES CUDA_ARCHITECTURES OFF)
  target_compile_options(grappe_hopper_kernels PRIVATE -gencode=arch=compute_90a,code=sm_90a)
  target_link_libraries(grappe_hopper_kernels PRIVATE grappe_backend)
  target_sources(grappe_backend_cuda PRIVATE backend/cuda/cutlass/ampere.cu
    $<TARGET_OBJECTS:grappe_hopper_kernels>)
  target_include_directories(grappe_hopper_kernels PRIVATE ${PROJECT_BINARY_DIR}/include/backend_cuda)
  foreach(target grappe_backend_cuda grappe_hopper_kernels)
    target_include_directories(${target} SYSTEM PRIVATE ${CUTLASS_INCLUDE_DIR})
  endforeach()
  target_compile_definitions(grappe_backend_cuda PRIVATE GRAPPE_HAS_CUTLASS)
  grappe_module(comm/nccl USES comm backend_cuda PRIVATE external::nccl)

  add_library(grappe_cuda_plugin MODULE runtime/cuda/plugin.cc)
  set_target_properties(grappe_cuda_plugin PROPERTIES
    OUTPUT_NAME grappe-cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_include_directories(grappe_cuda_plugin PRIVATE ${PROJECT_BINARY_DIR}/include/runtime)
  target_link_libraries(grappe_cuda_plugin PRIVATE grappe_comm_nccl)
  target_link_options(grappe_cuda_plugin PRIVATE -Wl,--no-undefined)
  add_dependencies(grappe_cli grappe_cuda_plugin)
endif()
