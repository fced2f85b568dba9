# Finds a CUDA compiler that can build the backend, and sets KERF_HAS_CUDA.
set(KERF_HAS_CUDA OFF)
set(KERF_CUDA_ARCH "" CACHE STRING "CUDA architectures, such as 86;90 or 86-virtual. Empty: those of this machine's cards")

find_program(KERF_NVCC nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
find_program(KERF_NVIDIA_SMI nvidia-smi PATHS /usr/lib/wsl/lib)

set(local_cards "")
if(KERF_NVIDIA_SMI)
  execute_process(COMMAND ${KERF_NVIDIA_SMI} --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE listing ERROR_QUIET TIMEOUT 20)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" local_cards "${listing}")
  string(REPLACE "." "" local_cards "${local_cards}")
  list(REMOVE_DUPLICATES local_cards)
endif()

# A distribution's old nvcc may come first on the PATH, and hide a newer toolkit.
set(nvcc_release 0)
foreach(nvcc ${KERF_NVCC} /usr/local/cuda/bin/nvcc)
  if(KERF_CUDA AND nvcc_release LESS 12)
    execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
    if(banner MATCHES "release ([0-9]+)")
      set(nvcc_release ${CMAKE_MATCH_1})
      set_property(CACHE KERF_NVCC PROPERTY VALUE ${nvcc})
    endif()
  endif()
endforeach()
if(nvcc_release LESS 12)
  unset(KERF_NVCC CACHE)  # look again next time
  if(KERF_CUDA AND local_cards)
    message(NOTICE "kerf: this machine has an NVIDIA GPU but no nvcc from CUDA 12 or later, so this is a CPU build. "
                   "Install the CUDA toolkit and run make again to use the GPU.")
  endif()
  return()
endif()

set(CMAKE_CUDA_ARCHITECTURES ${KERF_CUDA_ARCH})
if(NOT KERF_CUDA_ARCH)
  execute_process(COMMAND ${KERF_NVCC} --list-gpu-arch OUTPUT_VARIABLE known)
  foreach(card ${local_cards})
    if(card GREATER_EQUAL 80 AND known MATCHES "compute_${card}\n")
      list(APPEND CMAKE_CUDA_ARCHITECTURES ${card}-real)
    else()
      list(APPEND CMAKE_CUDA_ARCHITECTURES 80-virtual)
    endif()
  endforeach()
  if(NOT local_cards)
    set(CMAKE_CUDA_ARCHITECTURES 80-virtual)  # the driver compiles this for any card that kerf supports
  endif()
  list(REMOVE_DUPLICATES CMAKE_CUDA_ARCHITECTURES)
endif()

set(CMAKE_CUDA_COMPILER ${KERF_NVCC})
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
