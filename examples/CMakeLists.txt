# This works as a part of kerf's build, and by itself against an installed kerf:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.22)
project(kerf_examples LANGUAGES C)

if(NOT TARGET kerf::kerf)
  find_package(kerf REQUIRED)
endif()
set(KERF_LIBRARY kerf::kerf CACHE STRING "What the examples link: kerf::kerf, which is shared, or kerf::static")
option(KERF_DESKTOP "Build the desktop example, which needs Dear ImGui and SDL2" OFF)

set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
add_custom_target(examples)
foreach(name minimal tools titles)
  add_executable(${name} ${name}.c)
  target_compile_options(${name} PRIVATE -Wall -Wextra -pedantic-errors)
  target_link_libraries(${name} PRIVATE ${KERF_LIBRARY})
  add_dependencies(examples ${name})
endforeach()
find_package(Threads REQUIRED)
target_link_libraries(titles PRIVATE Threads::Threads)

if(KERF_DESKTOP)
  add_subdirectory(desktop)
  add_dependencies(examples desktop)
endif()
