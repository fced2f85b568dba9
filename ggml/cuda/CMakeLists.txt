# What needs no CUDA is built everywhere, so that it is tested without a GPU.
target_sources(kerf_ggml PRIVATE
  attention/schedule.cpp gemm/tiling.cpp link/watched_parts.cpp weights/grid_tables.cpp weights/pack.cpp)
if(NOT KERF_HAS_CUDA)
  target_sources(kerf_ggml PRIVATE absent.cpp)
  return()
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.cu)
list(FILTER sources EXCLUDE REGEX "/(schedule|tiling|watched_parts|grid_tables|pack|absent)\\.cpp$")
add_library(kerf_cuda OBJECT ${sources})
target_compile_definitions(kerf_cuda PRIVATE KERF_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
target_include_directories(kerf_cuda SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
target_compile_options(kerf_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;$<$<BOOL:${KERF_WERROR}>:-Werror=all-warnings>>")
target_sources(kerf_ggml PRIVATE $<TARGET_OBJECTS:kerf_cuda>)
target_link_libraries(kerf_ggml PUBLIC ${KERF_CUDART} rt)
