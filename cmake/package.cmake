# What `make package` puts in its tarball: all that is installed, stripped, under one folder.
include(GNUInstallDirs)
install(FILES README.md CHANGELOG.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# The binaries hold code of these libraries, so their notices go along, where the system keeps them as Debian does.
foreach(package libboost-dev libbsd-dev libcli11-dev libcmark-gfm-dev libedit-dev libfmt-dev libmd-dev libncurses-dev
                libpcre2-dev libssl-dev libstb-dev libutf8proc-dev libwebp-dev rapidjson-dev
                libjs-highlight.js libjs-katex libjs-marked node-dompurify)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices RENAME ${package}
          OPTIONAL)
endforeach()
# XGrammar, and the two libraries that come with it. That of picojson heads its one file.
file(READ ${xgrammar_source}/3rdparty/picojson/picojson.h picojson LIMIT 4096)
string(FIND "${picojson}" "#pragma once" notice_length)
string(SUBSTRING "${picojson}" 0 ${notice_length} picojson)
file(WRITE ${PROJECT_BINARY_DIR}/notices/picojson "${picojson}")
install(FILES ${PROJECT_BINARY_DIR}/notices/picojson DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices)
install(FILES ${xgrammar_source}/LICENSE ${xgrammar_source}/NOTICE DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices/xgrammar)
install(FILES ${xgrammar_source}/3rdparty/dlpack/LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices RENAME dlpack)
if(KERF_HAS_CUDA)
  # The CUDA runtime's, where NVIDIA's installer, its Debian packages, its wheels or Ubuntu keep it.
  file(GLOB cuda_notices ${CUDAToolkit_BIN_DIR}/../EULA.txt ${CUDAToolkit_BIN_DIR}/../*/nvidia_cuda_runtime-*/licenses/*
       /usr/share/doc/cuda-cudart-${CUDAToolkit_VERSION_MAJOR}-${CUDAToolkit_VERSION_MINOR}/copyright
       /usr/share/doc/nvidia-cuda-toolkit/copyright)
  list(POP_FRONT cuda_notices cuda_notice)
  if(cuda_notice)
    install(FILES ${cuda_notice} DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices RENAME cuda-runtime)
  else()
    install(CODE [[message(WARNING "kerf: the CUDA toolkit's EULA.txt was not found. Add it to the notices before "
                                   "passing these binaries on.")]])
  endif()
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME kerf-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
include(CPack)
