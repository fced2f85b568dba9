# libkerf.so and libkerf.a. Both are made from one object that holds everything, in which only kerf_* is global, so a
# host may link its own PCRE2, fmt, CUDA runtime or ggml beside either.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(kerf_api OBJECT ${sources})
add_executable(kerf_joined $<TARGET_OBJECTS:kerf_api>)
target_link_libraries(kerf_joined PRIVATE kerf_runtime)
# Inline functions leave their groups, or the host's copy of one would make its linker discard ours. And -d gives
# libcrypto's common symbol a place, without which it could not be made local.
target_link_options(kerf_joined PRIVATE -r -nostdlib LINKER:--force-group-allocation,-d)
if(KERF_SANITIZE)
  target_link_options(kerf_joined PRIVATE -fno-sanitize=all)  # or Clang puts the sanitizer's runtime in the object
endif()

set(object ${CMAKE_CURRENT_BINARY_DIR}/kerf.o)
set(hide ${PROJECT_SOURCE_DIR}/cmake/hide_symbols.cmake)
add_custom_command(OUTPUT ${object} DEPENDS kerf_joined ${hide} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} -DOBJCOPY=${CMAKE_OBJCOPY}
                           -DINPUT=$<TARGET_FILE:kerf_joined> -DOUTPUT=${object} -P ${hide})

configure_file(kerf.h ${PROJECT_BINARY_DIR}/include/kerf.h COPYONLY)
set(system_libraries stdc++ m pthread ${CMAKE_DL_LIBS} rt)

add_library(kerf_static STATIC ${object})
add_library(kerf_shared SHARED ${object})
add_dependencies(kerf_shared kerf_static)  # so that the two do not both make the object
target_link_libraries(kerf_static INTERFACE ${system_libraries})
target_link_libraries(kerf_shared PRIVATE ${system_libraries})
set_target_properties(kerf_static PROPERTIES EXPORT_NAME static)
set_target_properties(kerf_shared PROPERTIES EXPORT_NAME kerf VERSION ${PROJECT_VERSION} SOVERSION 0)
foreach(library kerf_static kerf_shared)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME kerf LINKER_LANGUAGE CXX
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_include_directories(${library} INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
                             $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
add_library(kerf::kerf ALIAS kerf_shared)

# The installed files find each other by relative paths, so the prefix may be chosen late, and moved.
install(TARGETS kerf_shared kerf_static EXPORT kerf)
install(FILES kerf.h TYPE INCLUDE)
install(EXPORT kerf NAMESPACE kerf:: FILE kerfConfig.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/kerf)
write_basic_package_version_file(kerfConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kerfConfigVersion.cmake DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/kerf)

file(RELATIVE_PATH headers_from_libraries ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
list(JOIN system_libraries " -l" private_libraries)
configure_file(kerf.pc.in kerf.pc @ONLY)
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/kerf.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
