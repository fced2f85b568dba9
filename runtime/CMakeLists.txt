kerf_library(runtime SOURCES *.cpp engine/*.cpp engine/drafters/*.cpp
             LINK kerf_models kerf_text kerf_chat kerf_constraints kerf_hub kerf_images)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS KERF_VERSION="${PROJECT_VERSION}")
set_source_files_properties(engine/softmax.cpp
                            PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3>;-fno-trapping-math")  # to vectorize
add_subdirectory(api)
