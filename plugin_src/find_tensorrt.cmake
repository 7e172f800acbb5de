# Sets tensorrt_headers to the folder of TensorRT's headers, if there is one of 8.5 or later.
# TENSORRT_ROOT, when it is given, is the only place looked in. No library of TensorRT's is linked.
if(NOT TENSORRT_ROOT)
  set(TENSORRT_ROOT "$ENV{TENSORRT_ROOT}")
endif()
if(TENSORRT_ROOT)
  get_filename_component(root "${TENSORRT_ROOT}" ABSOLUTE BASE_DIR ${PROJECT_SOURCE_DIR}/..)
  set(places PATHS "${root}" NO_DEFAULT_PATH)
else()
  set(places PATHS /usr/local/tensorrt /opt/tensorrt)
endif()
find_path(tensorrt_headers NvInferRuntime.h ${places} NO_CACHE
          PATH_SUFFIXES include include/${CMAKE_LIBRARY_ARCHITECTURE})

if(tensorrt_headers)
  try_compile(is_recent ${PROJECT_BINARY_DIR}/tensorrt_version
              ${PROJECT_SOURCE_DIR}/tensorrt/host/is_recent.cpp
              CMAKE_FLAGS "-DINCLUDE_DIRECTORIES=${tensorrt_headers}")
  if(NOT is_recent)
    unset(tensorrt_headers)
  endif()
endif()
if(tensorrt_headers)
  message(STATUS "Building the TensorRT adapter with the headers in ${tensorrt_headers}")
else()
  message(STATUS "No headers of TensorRT 8.5 or later: building without the C++ adapter")
endif()
