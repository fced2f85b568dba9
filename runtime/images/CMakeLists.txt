find_path(STB_FOLDER stb_image.h PATH_SUFFIXES stb REQUIRED)
kerf_library(images SOURCES *.cpp LINK kerf_models)
target_include_directories(kerf_images SYSTEM PRIVATE ${STB_FOLDER})
