file(GLOB sources CONFIGURE_DEPENDS *.cpp)
target_sources(kerf_ggml PRIVATE ${sources})

# kerf_instruction_set(NAME flags...) compiles isa/NAME.cpp, and nothing else, with those flags.
function(kerf_instruction_set name)
  add_library(kerf_${name} OBJECT isa/${name}.cpp)
  # The kernels fuse a multiplication and an addition only where they say so, which keeps all tile sizes equal.
  target_compile_options(kerf_${name} PRIVATE ${ARGN} -ffp-contract=off -fno-math-errno)
  target_sources(kerf_ggml PRIVATE $<TARGET_OBJECTS:kerf_${name}>)
  set_property(TARGET kerf_ggml APPEND PROPERTY KERF_KERNEL_OBJECTS $<TARGET_OBJECTS:kerf_${name}>)
endfunction()

kerf_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64)$")
  set(avx2 -mavx2 -mfma -mf16c)
  kerf_instruction_set(avx2 ${avx2})
  kerf_instruction_set(avx_vnni ${avx2} -mavxvnni)
  kerf_instruction_set(avx512 ${avx2} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  kerf_instruction_set(neon -march=armv8.2-a+dotprod)
endif()
