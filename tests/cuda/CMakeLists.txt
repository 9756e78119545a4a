# The back end's own host code and the very source of its kernels, built for the host.
find_package(Boost REQUIRED COMPONENTS context)
file(GLOB host_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.cc)
list(FILTER host_sources EXCLUDE REGEX "cudnn.cc$")
list(APPEND host_sources ${PROJECT_SOURCE_DIR}/src/comm/nccl/nccl_transport.cc)
file(GLOB kernel_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/backend/cuda/*.cu)
set(kernel_wrappers "")
foreach(source ${kernel_sources})
  cmake_path(GET source FILENAME name)
  file(CONFIGURE OUTPUT ${name}.cc
       CONTENT "#include \"cuda/doubles/ptx.h\"\n#include \"backend/cuda/${name}\"\n")
  list(APPEND kernel_wrappers ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
endforeach()

add_library(emulated_kernels OBJECT ${kernel_wrappers})
target_compile_options(emulated_kernels PRIVATE -fno-strict-aliasing -Wno-unknown-pragmas)
if(CMAKE_BUILD_TYPE STREQUAL "Sanitize" AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  target_compile_options(emulated_kernels PRIVATE -fsanitize-sections=emulated_shared)
endif()
target_include_directories(emulated_kernels PUBLIC ${PROJECT_SOURCE_DIR}/tests ${PROJECT_SOURCE_DIR}/src)
target_include_directories(emulated_kernels SYSTEM PUBLIC
  ${CUDAToolkit_INCLUDE_DIRS} ${nccl_INCLUDE_DIR})
target_link_libraries(emulated_kernels PUBLIC grappe_comm Boost::context)

glob_sources(doubles doubles)
add_library(emulated_host OBJECT ${host_sources})
add_library(emulated_libraries OBJECT ${doubles})
target_link_libraries(emulated_host PUBLIC emulated_kernels)
target_link_libraries(emulated_libraries PUBLIC emulated_kernels)
set(emulated_cuda emulated_kernels emulated_host emulated_libraries)

glob_sources(sources emulated)
add_executable(emulated_cuda_tests ${sources} against_cpu_test.cc)
target_link_libraries(emulated_cuda_tests PRIVATE ${emulated_cuda} op_tests GTest::gmock_main)
gtest_discover_tests(emulated_cuda_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
  NO_PRETTY_VALUES PROPERTIES LABELS unit)
add_dependencies(sanitized_tests emulated_cuda_tests)

# The real libgrappe-cuda.so's entry over the same, for the real program.
add_library(emulated_gpus MODULE ${PROJECT_SOURCE_DIR}/src/runtime/cuda/plugin.cc)
target_include_directories(emulated_gpus PRIVATE ${PROJECT_BINARY_DIR}/include/runtime)
target_link_libraries(emulated_gpus PRIVATE ${emulated_cuda})
target_link_options(emulated_gpus PRIVATE -Wl,--no-undefined)
target_sources(e2e_tests PRIVATE whole_runs_test.cc)
target_compile_definitions(e2e_tests PRIVATE GRAPPE_EMULATED_GPUS="$<TARGET_FILE:emulated_gpus>")
add_dependencies(e2e_tests emulated_gpus)

if(CMAKE_CUDA_COMPILER)
  add_executable(gpu_tests gpu_test.cc against_cpu_test.cc)
  target_link_libraries(gpu_tests PRIVATE op_tests grappe_comm_nccl GTest::gmock_main)

  add_library(stand_in_driver SHARED preload/driver.cc)
  target_include_directories(stand_in_driver SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
  set_target_properties(stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
  foreach(name CtxGetCurrent CtxGetLimit CtxPopCurrent CtxPushCurrent DeviceGet DriverGetVersion
          GetErrorName KernelGetAttribute KernelSetAttribute LaunchCooperativeKernel LaunchKernel
          LaunchKernelEx LibraryLoadFromFile LinkAddData LinkComplete LinkCreate LinkDestroy
          OccupancyMaxPotentialClusterSize StreamGetCtx)
    target_link_options(stand_in_driver PRIVATE -Wl,--defsym=cu${name}=not_supported)
  endforeach()

  add_executable(cudnn_tests cudnn_test.cc)
  target_link_libraries(cudnn_tests PRIVATE test_support grappe_backend_cuda GTest::gmock_main)
  target_compile_definitions(cudnn_tests PRIVATE GRAPPE_SOURCE="${PROJECT_SOURCE_DIR}"
    GRAPPE_STAND_IN_DRIVER="$<TARGET_FILE:stand_in_driver>")
  add_dependencies(cudnn_tests stand_in_driver)
  gtest_discover_tests(cudnn_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES)
endif()
