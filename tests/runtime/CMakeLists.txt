kerf_library(test_runtime SOURCES scripted_model.cpp LINK kerf_runtime kerf_test_models)

kerf_test(runtime SOURCES *_test.cpp engine/*_test.cpp LINK kerf_test_runtime)
set_source_files_properties(plan_test.cpp PROPERTIES COMPILE_DEFINITIONS KERF_HAS_CUDA=$<BOOL:${KERF_HAS_CUDA}>)

add_subdirectory(conversation)
add_subdirectory(drafts)
add_subdirectory(images)
add_subdirectory(api)
