find_package(GTest REQUIRED)
include(GoogleTest)

function(glob_sources variable)
  list(TRANSFORM ARGN APPEND "/*.cc")
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

glob_sources(sources support)
add_library(test_support STATIC ${sources} fuzz/targets.cc)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC grappe_launch grappe_infer_serve grappe_dashboard grappe_doctor grappe_backend_cpu
  grappe_comm_host GTest::gmock)

# The same op tests run on every back end: each program that links them defines op_targets().
glob_sources(sources backend/ops)
add_library(op_tests OBJECT ${sources})
target_link_libraries(op_tests PUBLIC test_support)

glob_sources(sources base io config ir models optim compile backend comm data checkpoint interop plan observe
  health infer train cluster launch)
add_executable(unit_tests ${sources} fuzz/mutation_test.cc)
target_link_libraries(unit_tests PRIVATE
  op_tests test_support GTest::gmock_main PkgConfig::highway PkgConfig::httplib
  ZLIB::ZLIB PkgConfig::zstd)
target_compile_definitions(unit_tests PRIVATE GRAPPE_SOURCE="${PROJECT_SOURCE_DIR}")
target_compile_options(unit_tests PRIVATE -O0) # which halves the time to compile them
gtest_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 NO_PRETTY_VALUES
  PROPERTIES LABELS unit)

# Its fibers would confuse the sanitizers, and it needs optimised code.
glob_sources(sources scale)
add_executable(scale_tests ${sources} cluster/simulation.cc cluster/simulated_machine.cc)
target_link_libraries(scale_tests PRIVATE test_support GTest::gmock_main)
target_compile_options(scale_tests PRIVATE -O1)
gtest_discover_tests(scale_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

set(emulators support/amx_emulator.cc support/bf16_emulator.cc)

# The CPU back end's tests alone, for `scripts/test arm`.
glob_sources(sources backend backend/ops)
add_executable(cpu_tests EXCLUDE_FROM_ALL ${sources} ${emulators})
target_include_directories(cpu_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(cpu_tests PRIVATE grappe_backend_cpu grappe_health GTest::gmock_main PkgConfig::highway)

foreach(name write_faults slow_disk bad_locks bad_mount)
  add_library(${name} MODULE e2e/preload/${name}.cc)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
endforeach()

add_library(bf16_processor MODULE e2e/preload/bf16_processor.cc ${emulators})
target_include_directories(bf16_processor PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${dnnl_INCLUDE_DIR})

# GPUs that are really the CPU, and the NVML that reports on them. The benchmarks use them too.
foreach(name fake_gpus fake_nvml)
  add_library(${name} MODULE e2e/doubles/${name}.cc)
  target_link_libraries(${name} PRIVATE grappe_backend_cpu)
  target_include_directories(${name} PRIVATE
    ${CMAKE_CURRENT_SOURCE_DIR} $<TARGET_PROPERTY:grappe_runtime,INTERFACE_INCLUDE_DIRECTORIES>)
endforeach()

glob_sources(sources e2e e2e/cluster e2e/health e2e/launch)
add_executable(e2e_tests ${sources})
target_link_libraries(e2e_tests PRIVATE test_support GTest::gmock_main PkgConfig::httplib)
target_compile_definitions(e2e_tests PRIVATE
  GRAPPE_PROGRAM="$<TARGET_FILE:grappe_cli>"
  GRAPPE_WRITE_FAULTS="$<TARGET_FILE:write_faults>"
  GRAPPE_SLOW_DISK="$<TARGET_FILE:slow_disk>"
  GRAPPE_BAD_LOCKS="$<TARGET_FILE:bad_locks>"
  GRAPPE_BAD_MOUNT="$<TARGET_FILE:bad_mount>"
  GRAPPE_BF16_PROCESSOR="$<TARGET_FILE:bf16_processor>"
  GRAPPE_FAKE_GPUS="$<TARGET_FILE:fake_gpus>"
  GRAPPE_FAKE_NVML="$<TARGET_FILE:fake_nvml>"
  GRAPPE_CMAKE="${CMAKE_COMMAND}"
  GRAPPE_SOURCE="${PROJECT_SOURCE_DIR}")
# These only drive the program, and compile in half the time this way.
target_compile_options(e2e_tests PRIVATE -O0)
add_dependencies(e2e_tests grappe_cli write_faults slow_disk bad_locks bad_mount bf16_processor
  fake_gpus fake_nvml)
gtest_discover_tests(e2e_tests DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60)

add_executable(render_template interop/tools/render_template.cc)
target_link_libraries(render_template PRIVATE grappe_data)

add_library(fuzz_main OBJECT fuzz/main.cc)
target_link_libraries(fuzz_main PUBLIC test_support)
if(GRAPPE_FUZZ)
  add_executable(fuzzers fuzz/targets.cc)
  target_sources(fuzzers PRIVATE fuzz/main.cc)
  target_include_directories(fuzzers PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(fuzzers PRIVATE grappe_launch grappe_infer_serve)
  target_link_options(fuzzers PRIVATE -fsanitize=fuzzer)
endif()

add_custom_target(sanitized_tests DEPENDS unit_tests)

if(GRAPPE_HAS_CUDA)
  add_subdirectory(cuda)
endif()
