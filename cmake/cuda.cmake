# Finds a CUDA compiler that can build the backend, and sets KERF_HAS_CUDA.
set(KERF_HAS_CUDA OFF)
set(KERF_CUDA_ARCH "" CACHE STRING "CUDA architectures, such as 86;90 or 86-virtual. Empty: those of this machine's cards")
set(KERF_NVCC "" CACHE FILEPATH "The nvcc to build with. Empty: the one that suits this machine's cards and driver")
if(NOT KERF_CUDA)
  return()
endif()

find_program(KERF_NVIDIA_SMI nvidia-smi PATHS /usr/lib/wsl/lib)
set(KERF_NVCC_CANDIDATES ${KERF_NVCC})
if(NOT KERF_NVCC)
  find_program(preferred_nvcc nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATH_SUFFIXES bin NO_CACHE)
  file(GLOB installed /usr/local/cuda-*/bin/nvcc)
  list(SORT installed COMPARE NATURAL ORDER DESCENDING)
  set(KERF_NVCC_CANDIDATES ${preferred_nvcc} /usr/local/cuda/bin/nvcc ${installed} /opt/cuda/bin/nvcc /usr/bin/nvcc)
  list(REMOVE_DUPLICATES KERF_NVCC_CANDIDATES)
endif()
set(KERF_HOST_CANDIDATES $ENV{CUDAHOSTCXX} g++ g++-14 g++-13 g++-12 g++-11)
set(KERF_TRIAL_FOLDER ${PROJECT_BINARY_DIR})
include(${CMAKE_CURRENT_LIST_DIR}/choose_nvcc.cmake)
if(NOT chosen_nvcc)
  return()
endif()
# Before 12.8 there is no machine code for the RTX 50 series, and what the driver makes of the PTX copies slowly.
if(chosen_release VERSION_LESS 12.8 AND chosen_architectures MATCHES "(^|;)12[01]")
  message(FATAL_ERROR "kerf: building for sm_120, as a package does, needs CUDA 12.8 or later, and ${chosen_nvcc} is "
                      "${chosen_release}. CUDA_ARCH names other cards.")
endif()

set(CMAKE_CUDA_ARCHITECTURES ${chosen_architectures})
set(CMAKE_CUDA_COMPILER ${chosen_nvcc})
if(NOT chosen_host STREQUAL g++)  # which nvcc takes anyway
  find_program(CMAKE_CUDA_HOST_COMPILER ${chosen_host})
endif()
enable_language(CUDA)
# CMake before 3.25.2 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_CUDA_EXTENSIONS OFF)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)  # linked by its path below, so that programs link with the C++ compiler
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
find_package(CUDAToolkit REQUIRED)
find_library(KERF_CUDART libcudart_static.a HINTS ${CUDAToolkit_LIBRARY_DIR} ${CMAKE_CUDA_IMPLICIT_LINK_DIRECTORIES} REQUIRED)
set(KERF_HAS_CUDA ON)
