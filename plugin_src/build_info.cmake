# Writes build_info.h: which sources, and which commit, a library was built from.
# plugbench.storage.checkout.native_digest computes the same digest to notice a stale build.
file(GLOB_RECURSE digested RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS
     *.cmake *.cpp *.cu *.cuh *.h *.txt)
list(SORT digested)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${digested})
foreach(name ${digested})
  file(SHA256 ${PROJECT_SOURCE_DIR}/${name} hash)
  string(APPEND listing "${name} ${hash}\n")
endforeach()
string(SHA256 digest "${listing}")

if(EXISTS ${PROJECT_SOURCE_DIR}/../.git)
  set(git git -C ${PROJECT_SOURCE_DIR}/..)
  execute_process(COMMAND ${git} rev-parse --verify --quiet HEAD
                  OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  execute_process(COMMAND ${git} status --porcelain -- harness plugin_src
                  OUTPUT_VARIABLE changes ERROR_QUIET)
  if(commit AND changes)
    string(APPEND commit "-dirty")
  endif()
endif()

file(CONFIGURE OUTPUT build_info.h CONTENT [[
#define PLUGBENCH_SOURCE_DIGEST "@digest@"
#define PLUGBENCH_COMMIT "@commit@"
]] @ONLY)
