kerf_test(project SOURCES *_test.cpp)
set_source_files_properties(toolkit_choice_test.cpp PROPERTIES COMPILE_DEFINITIONS KERF_CMAKE="${CMAKE_COMMAND}")
