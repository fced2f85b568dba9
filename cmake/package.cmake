# What `make package` puts in its tarball: all that is installed, stripped, under one folder.
include(GNUInstallDirs)
install(FILES README.md LICENSE TYPE DOC)
install(DIRECTORY docs TYPE DOC)

# The binaries hold code of these libraries, so their notices go along, where the system keeps them as Debian does.
foreach(package libboost-dev libbsd-dev libcli11-dev libedit-dev libfmt-dev libmd-dev libncurses-dev libpcre2-dev
                libstb-dev libutf8proc-dev rapidjson-dev)
  install(FILES /usr/share/doc/${package}/copyright DESTINATION ${CMAKE_INSTALL_DOCDIR}/notices RENAME ${package}
          OPTIONAL)
endforeach()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME kerf-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR})
set(CPACK_STRIP_FILES ON)
include(CPack)
