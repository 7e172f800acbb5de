# Builds every source twice: over host memory (libplugbench_cpu.so) and, where there is an nvcc,
# for GPUs (libplugbench_cuda.so). A new folder here is picked up without changes to this file.
cmake_minimum_required(VERSION 3.24)
project(plugbench LANGUAGES CXX)

set(PLUGBENCH_CUDA AUTO CACHE STRING "Build for GPUs: AUTO (if there is an nvcc), ON or OFF")
option(PLUGBENCH_WERROR "Treat compiler warnings as errors" OFF)

foreach(language CXX CUDA)
  set(CMAKE_${language}_STANDARD 17)
  set(CMAKE_${language}_STANDARD_REQUIRED ON)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
endforeach()
set(CMAKE_COMPILE_WARNING_AS_ERROR ${PLUGBENCH_WERROR})

include(build_info.cmake)
file(GLOB cpp_sources CONFIGURE_DEPENDS */*.cpp)
file(GLOB cu_sources CONFIGURE_DEPENDS */*.cu)
list(FILTER cpp_sources EXCLUDE REGEX "/(repro|preload)/[^/]*$")

include(find_tensorrt.cmake)
if(NOT tensorrt_headers)
  list(FILTER cpp_sources EXCLUDE REGEX "/tensorrt/[^/]*$")
endif()

# From the nvidia-nvtx wheel, which pip supplies to an isolated build; or else from a toolkit.
file(GLOB nsight /opt/nvidia/nsight-*/*/target-linux-*/nvtx
     /opt/nvidia/nsight-*/*/host/target-linux-*/nvtx)
find_path(nvtx_headers nvtx3/nvToolsExt.h NO_CACHE
          PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda ${nsight}
          PATH_SUFFIXES nvidia/cu13/include nvidia/nvtx/include include)
if(nvtx_headers)
  # On their own, because the same folder may hold the headers of another CUDA version.
  file(COPY ${nvtx_headers}/nvtx3 DESTINATION nvtx NO_SOURCE_PERMISSIONS)
  # NVTX's own code, once. Left in the header, it would be compiled again for every source.
  file(CONFIGURE OUTPUT nvtx.cpp CONTENT [[
#undef NVTX_NO_IMPL
#define NVTX_EXPORT_API
#define NVTX_DECLSPEC  // hidden, so that it never meets another library's
#include <nvtx3/nvToolsExt.h>
]])
  list(APPEND cpp_sources ${PROJECT_BINARY_DIR}/nvtx.cpp)
else()
  message(STATUS "No NVTX headers: building without ranges inside native code")
endif()

function(add_plugbench_library name)
  add_library(${name} MODULE ${cpp_sources} ${ARGN})
  target_include_directories(${name} PRIVATE . ${PROJECT_BINARY_DIR})
  target_compile_options(${name} PRIVATE $<$<COMPILE_LANGUAGE:CXX>:-Wall -Wextra>)
  # Keep the static CUDA runtime private, so that it never meets torch's or TensorRT's.
  target_link_options(${name} PRIVATE LINKER:--exclude-libs,ALL LINKER:--no-undefined)
  target_link_libraries(${name} PRIVATE ${CMAKE_DL_LIBS})
  if(tensorrt_headers)
    target_include_directories(${name} SYSTEM PRIVATE ${tensorrt_headers})
  endif()
  if(nvtx_headers)
    target_include_directories(${name} SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/nvtx)
    target_compile_definitions(${name} PRIVATE PLUGBENCH_NVTX NVTX_NO_IMPL)
  endif()
  install(TARGETS ${name} DESTINATION plugbench/lib)
endfunction()

install(DIRECTORY plugbench DESTINATION plugbench/include)

add_library(plugbench_hide_environ MODULE preload/hide_environ.cpp)
target_link_libraries(plugbench_hide_environ PRIVATE ${CMAKE_DL_LIBS})
install(TARGETS plugbench_hide_environ DESTINATION plugbench/lib)

# A file has one language in a CMake directory, so the host build includes each .cu from a .cpp.
foreach(source ${cu_sources})
  file(RELATIVE_PATH name ${PROJECT_SOURCE_DIR} ${source})
  file(CONFIGURE OUTPUT host/${name}.cpp CONTENT "#include \"${name}\"\n")
  list(APPEND host_sources ${PROJECT_BINARY_DIR}/host/${name}.cpp)
endforeach()
add_plugbench_library(plugbench_cpu ${host_sources})
find_package(Threads REQUIRED)
target_link_libraries(plugbench_cpu PRIVATE Threads::Threads)
target_include_directories(plugbench_cpu BEFORE PRIVATE tensorrt/host)

if(NOT PLUGBENCH_CUDA)
  return()
endif()

find_program(nvcc nvcc PATHS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda PATH_SUFFIXES bin)
if(nvcc AND NOT DEFINED ENV{CUDACXX})
  set(ENV{CUDACXX} ${nvcc})
endif()
if(DEFINED ENV{CUDACXX})
  include(CheckLanguage)
  check_language(CUDA)
endif()
if(CMAKE_CUDA_COMPILER)
  enable_language(CUDA)
endif()
if(NOT CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12)
  if(NOT PLUGBENCH_CUDA STREQUAL AUTO)
    message(FATAL_ERROR "No working nvcc of CUDA 12 or later. Put one on PATH, or set CUDACXX.")
  endif()
  message(STATUS "No working nvcc of CUDA 12 or later: building for the cpu device only")
  return()
endif()

find_package(CUDAToolkit REQUIRED)
add_plugbench_library(plugbench_cuda ${cu_sources})
target_compile_definitions(plugbench_cuda PRIVATE PLUGBENCH_CUDA)
target_link_libraries(plugbench_cuda PRIVATE CUDA::cudart_static)
if(NOT DEFINED ENV{CUDAARCHS})
  # Machine code for each generation: a driver older than the toolkit cannot compile its PTX.
  set(architectures 75-real 80-real 87-real 90)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
    list(APPEND architectures 100-real 120-real)
  endif()
  set_target_properties(plugbench_cuda PROPERTIES CUDA_ARCHITECTURES "${architectures}")
endif()
