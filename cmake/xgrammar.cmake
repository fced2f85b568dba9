# Makes the target `xgrammar` from XGrammar's source package. Its own CMake file is not used, since that forces -Werror,
# LTO and the Python bindings.
set(xgrammar_version 0.2.9)
set(xgrammar_sha256 87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90)
set(xgrammar_name xgrammar-${xgrammar_version})
set(xgrammar_source ${PROJECT_BINARY_DIR}/${xgrammar_name})
set(KERF_XGRAMMAR "" CACHE FILEPATH "A copy of ${xgrammar_name}.tar.gz, for a build without a network")

# Gives the package's path in the user's cache, which all build folders share. pip checks the hash before it runs
# anything of the package's.
function(fetch_xgrammar result)
  set(cache $ENV{XDG_CACHE_HOME})
  if(NOT cache)
    set(cache $ENV{HOME}/.cache)
  endif()
  set(archive ${cache}/kerf-build/${xgrammar_name}.tar.gz)
  set(${result} ${archive} PARENT_SCOPE)
  if(EXISTS ${archive})
    return()
  endif()
  message(NOTICE "kerf: fetching XGrammar ${xgrammar_version} with pip")
  set(requirements ${PROJECT_BINARY_DIR}/xgrammar-requirements.txt)
  file(WRITE ${requirements} "xgrammar==${xgrammar_version} --hash=sha256:${xgrammar_sha256}\n")
  execute_process(COMMAND python3 -m pip download --quiet --no-deps --no-binary xgrammar --require-hashes
                          --requirement ${requirements} --dest ${cache}/kerf-build
                  RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log)
  if(failed)
    message(FATAL_ERROR "${log}kerf: `python3 -m pip` could not fetch XGrammar. Get ${xgrammar_name}.tar.gz from PyPI, "
                        "and name it with CMAKE_FLAGS=-DKERF_XGRAMMAR=FILE.")
  endif()
endfunction()

if(NOT EXISTS ${xgrammar_source}/unpacked)
  set(xgrammar_archive ${KERF_XGRAMMAR})
  if(NOT xgrammar_archive)
    fetch_xgrammar(xgrammar_archive)
  endif()
  file(SHA256 ${xgrammar_archive} found_sha256)
  if(NOT found_sha256 STREQUAL xgrammar_sha256)
    message(FATAL_ERROR "kerf: ${xgrammar_archive} is damaged, or is not XGrammar ${xgrammar_version}; delete it")
  endif()
  set(xgrammar_parts cpp include LICENSE NOTICE 3rdparty/picojson 3rdparty/dlpack/include 3rdparty/dlpack/LICENSE)
  list(TRANSFORM xgrammar_parts PREPEND ${xgrammar_name}/)
  file(ARCHIVE_EXTRACT INPUT ${xgrammar_archive} DESTINATION ${PROJECT_BINARY_DIR} PATTERNS ${xgrammar_parts})

  # Our one change. XGrammar cannot be interrupted, so it is made to ask before each mask that it computes.
  set(loop "auto add_adaptive_token_mask = [&](const ParserState& state, bool is_root_rule) {")
  file(READ ${xgrammar_source}/cpp/grammar_compiler.cc code)
  string(REPLACE "${loop}" "${loop} void BeforeMask(); BeforeMask();  // added by kerf" code "${code}")
  file(WRITE ${xgrammar_source}/cpp/grammar_compiler.cc "${code}")
  file(TOUCH ${xgrammar_source}/unpacked)
endif()

# kerf gives it EBNF alone, so its converters from other notations, which are a third of the code, are left out.
# runtime/constraints/xgrammar_hooks.cpp stands in for them, and for the functions by which it would print.
file(GLOB xgrammar_files ${xgrammar_source}/cpp/*.cc ${xgrammar_source}/cpp/support/*.cc)
list(FILTER xgrammar_files EXCLUDE REGEX "(_converter|/structural_tag)[.]cc$")
add_library(xgrammar STATIC ${xgrammar_files})
set_target_properties(xgrammar PROPERTIES CXX_STANDARD 17 EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(xgrammar SYSTEM PUBLIC ${xgrammar_source}/include ${xgrammar_source}/cpp
                           ${xgrammar_source}/3rdparty/dlpack/include ${xgrammar_source}/3rdparty/picojson)
target_compile_definitions(xgrammar PUBLIC XGRAMMAR_LOG_CUSTOMIZE=1 XGRAMMAR_ENABLE_CPPTRACE=0
                           XGRAMMAR_ENABLE_INTERNAL_CHECK=0)
target_compile_options(xgrammar PRIVATE -w)
if(KERF_SANITIZE)
  target_compile_options(xgrammar PRIVATE -fno-sanitize=undefined)
endif()
