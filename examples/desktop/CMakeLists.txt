enable_language(CXX)
find_package(PkgConfig REQUIRED)
pkg_check_modules(gui REQUIRED IMPORTED_TARGET imgui sdl2)
find_package(Threads REQUIRED)

add_executable(desktop main.cpp session.cpp)
target_compile_features(desktop PRIVATE cxx_std_17)
target_include_directories(desktop SYSTEM PRIVATE ${gui_imgui_INCLUDEDIR}/backends)
target_link_libraries(desktop PRIVATE ${KERF_LIBRARY} PkgConfig::gui Threads::Threads ${CMAKE_DL_LIBS})
