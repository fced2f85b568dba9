kerf_library(test_models SOURCES tensors.cpp fixture.cpp logits.cpp builder.cpp gguf_file.cpp packers.cpp synthetic.cpp
             LINK kerf_models kerf_test_backends)
target_compile_options(kerf_test_models PRIVATE -O2)  # it makes weights by the million

kerf_test(models SOURCES *_test.cpp LINK kerf_test_models)
set_source_files_properties(real_widths_test.cpp gemma_formats_test.cpp qwen4_test.cpp
                            PROPERTIES COMPILE_DEFINITIONS KERF_HAS_CUDA=$<BOOL:${KERF_HAS_CUDA}>)

if(KERF_HAS_CUDA)
  add_subdirectory(cuda)
endif()
