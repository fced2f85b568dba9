# Chooses the CUDA toolkit, its host compiler and the architectures, and says what it chose if the machine has a card.
# A machine often has several toolkits, and a distribution's old one comes first on the PATH. CMake's check_language
# would take that one whatever the driver and g++ are. Its `native` architectures need CMake 3.24, which Ubuntu 22.04
# lacks, and a card that the toolkit knows.
#
# In:   KERF_NVCC_CANDIDATES, in order of preference; KERF_HOST_CANDIDATES, likewise; KERF_NVIDIA_SMI; KERF_CUDA_ARCH;
#       KERF_NVCC, if the user has named one; KERF_TRIAL_FOLDER, for scratch
# Out:  chosen_nvcc (empty for a CPU build), chosen_release, chosen_host and chosen_architectures
#
# It also runs by itself, with `cmake -P`, which is how it is tested.
cmake_policy(VERSION 3.22)

set(local_cards "")
set(driver_major 99)
if(KERF_NVIDIA_SMI)
  execute_process(COMMAND ${KERF_NVIDIA_SMI} --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE listing ERROR_QUIET TIMEOUT 20)
  string(REGEX MATCHALL "[0-9]+\\.[0-9]" local_cards "${listing}")
  string(REPLACE "." "" local_cards "${local_cards}")
  list(REMOVE_DUPLICATES local_cards)
  list(FILTER local_cards EXCLUDE REGEX "^[1-7].$")  # before Ampere
  execute_process(COMMAND ${KERF_NVIDIA_SMI} OUTPUT_VARIABLE banner ERROR_QUIET TIMEOUT 20)
  if(banner MATCHES "CUDA (UMD )?Version: ([0-9]+)")
    set(driver_major ${CMAKE_MATCH_2})
  endif()
endif()

# Sets `host` to the first compiler with which this nvcc compiles anything, and `complaint` to why there is none. A
# success is remembered, since CMake runs before every build.
function(find_host nvcc banner)
  set(trial ${KERF_TRIAL_FOLDER}/nvcc_trial)
  file(WRITE ${trial}/trial.cu "#include <cmath>\n#include <algorithm>\n__global__ void trial() {}\n")
  set(host "" PARENT_SCOPE)
  set(first_complaint "")
  foreach(compiler ${KERF_HOST_CANDIDATES})
    execute_process(COMMAND ${compiler} --version OUTPUT_VARIABLE compiler_banner ERROR_QUIET)
    string(SHA1 pair "${nvcc} ${banner} ${compiler} ${compiler_banner}")
    if(compiler_banner AND NOT EXISTS ${trial}/${pair}.o)
      execute_process(COMMAND ${nvcc} -ccbin ${compiler} -std=c++20 -arch=sm_80 -c trial.cu -o ${pair}.o
                      WORKING_DIRECTORY ${trial} OUTPUT_QUIET ERROR_VARIABLE errors)
      if(NOT first_complaint)
        string(REGEX MATCH "[^\n]*(error|fatal)[^\n]*" first_complaint "${errors}")
      endif()
    endif()
    if(EXISTS ${trial}/${pair}.o)
      set(host ${compiler} PARENT_SCOPE)
      return()
    endif()
  endforeach()
  string(REPLACE ";" "," first_complaint "${first_complaint}")
  set(complaint "${first_complaint}" PARENT_SCOPE)
endfunction()

set(wanted_cards ${local_cards})
if(KERF_CUDA_ARCH)
  string(REGEX MATCHALL "[0-9]+" wanted_cards "${KERF_CUDA_ARCH}")
endif()

set(chosen_nvcc "")
set(passed_over "")
foreach(nvcc ${KERF_NVCC_CANDIDATES})
  execute_process(COMMAND ${nvcc} --version OUTPUT_VARIABLE banner ERROR_QUIET)
  if(NOT banner MATCHES "release (([0-9]+)\\.[0-9]+)")
    if(nvcc STREQUAL "${KERF_NVCC}")
      list(APPEND passed_over "${nvcc} does not run")
    endif()
    continue()
  endif()
  set(release ${CMAKE_MATCH_1})
  set(major ${CMAKE_MATCH_2})
  if(major LESS 12)
    list(APPEND passed_over "${nvcc} is CUDA ${release}, and kerf needs 12 or later")
    continue()
  elseif(major GREATER driver_major)
    list(APPEND passed_over "${nvcc} is CUDA ${release}, and the driver runs only CUDA ${driver_major}")
    continue()
  endif()

  execute_process(COMMAND ${nvcc} --list-gpu-arch OUTPUT_VARIABLE known)
  set(architectures "")
  set(unknown_cards "")
  foreach(card ${wanted_cards})
    if(known MATCHES "compute_${card}\n")
      list(APPEND architectures ${card}-real)
    else()
      list(APPEND unknown_cards sm_${card})
    endif()
  endforeach()
  if(unknown_cards AND chosen_nvcc)
    continue()  # it is no better
  endif()
  find_host(${nvcc} "${banner}")
  if(NOT host)
    list(APPEND passed_over "${nvcc} is CUDA ${release}, and works with no g++ of this machine: ${complaint}")
    continue()
  endif()

  if(unknown_cards OR NOT local_cards)
    list(APPEND architectures 80-virtual)  # the driver compiles this for any card that kerf supports
  endif()
  set(chosen_nvcc ${nvcc})
  set(chosen_release ${release})
  set(chosen_host ${host})
  set(chosen_architectures ${architectures})
  set(chosen_unknown ${unknown_cards})
  if(NOT unknown_cards)
    break()
  endif()
endforeach()

if(KERF_CUDA_ARCH)
  set(chosen_architectures ${KERF_CUDA_ARCH})
endif()
if(NOT chosen_nvcc AND (local_cards OR passed_over))
  if(NOT passed_over)
    set(passed_over "this machine has an NVIDIA GPU but no nvcc")
  endif()
  list(JOIN passed_over "; " reasons)
  message(NOTICE "kerf: this is a CPU build, because ${reasons}. To use a GPU, install a CUDA toolkit that suits the "
                 "driver and g++, and run make again.")
elseif(local_cards)
  list(JOIN chosen_architectures ", " listed)
  message(NOTICE "kerf: building for ${listed} with CUDA ${chosen_release} (${chosen_nvcc}) and ${chosen_host}")
  if(chosen_unknown AND NOT KERF_CUDA_ARCH)
    list(JOIN chosen_unknown " and " listed)
    message(NOTICE "kerf: that toolkit does not know ${listed}, so the driver compiles Ampere's kernels for it at the "
                   "first start, and they are slower. A newer toolkit avoids that.")
  endif()
endif()
