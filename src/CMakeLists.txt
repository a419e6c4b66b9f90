set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
include_directories(. ../include)

# gcc clears a struct of 100 bytes with "rep stos", whose start alone takes longer than a loop.
include(CheckCCompilerFlag)
set(clear_by_loop -mmemset-strategy=vector_loop:256:noalign,libcall:-1:noalign)
check_c_compiler_flag(${clear_by_loop} PENSTOCK_COMPILER_CLEARS_BY_LOOP)
if(PENSTOCK_COMPILER_CLEARS_BY_LOOP)
  add_compile_options(${clear_by_loop})
endif()

function(add_library_objects name)
  add_library(${name} OBJECT ${ARGN})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON C_VISIBILITY_PRESET hidden)
  target_compile_options(${name} PRIVATE -fno-semantic-interposition -fno-plt)
endfunction()

# The soname's number rises only when the ABI breaks, whatever the release's number is.
set(abi_version 1)

# Defines NAME, a shared library, and NAME-static, each from the objects that follow its keyword.
function(add_library_pair name)
  cmake_parse_arguments(PARSE_ARGV 1 objects "" "" "SHARED;STATIC")
  add_library(${name} SHARED ${objects_SHARED})
  add_library(${name}-static STATIC ${objects_STATIC})
  set_target_properties(${name} PROPERTIES VERSION ${abi_version}.${PROJECT_VERSION}
                                           SOVERSION ${abi_version})
  set(symbols ${CMAKE_CURRENT_SOURCE_DIR}/${name}.map)
  target_link_options(${name} PRIVATE LINKER:--version-script=${symbols})
  set_target_properties(${name} PROPERTIES LINK_DEPENDS ${symbols})
  set_target_properties(${name}-static PROPERTIES OUTPUT_NAME ${name} LINKER_LANGUAGE C)
  foreach(target ${name} ${name}-static)
    add_library(penstock::${target} ALIAS ${target})
    target_link_libraries(${target} PRIVATE Threads::Threads)
    target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                   $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  endforeach()
endfunction()

# Writes NAME.c, which has the text as the array NAME.
function(embed_text name text)
  string(HEX "${text}" bytes)
  string(REGEX REPLACE "(..)" "0x\\1," bytes "${bytes}")
  file(CONFIGURE OUTPUT ${name}.c CONTENT "const unsigned char ${name}[] = {${bytes}0};\n")
endfunction()

function(embed file name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  embed_text(${name} "${text}")
endfunction()

# Lua has no constants, and Redis makes a script's variables anew for every call. So each line such as
# "local A, B = 1, '<d'" that is not indented is removed, and its names are replaced by their values.
function(inline_lua_constants variable)
  set(script "${${variable}}")
  set(value "([0-9]+|'[<A-Za-z0-9]+')")
  string(REGEX MATCHALL "\nlocal [A-Z_, ]+ = ${value}(, ${value})*\n" lines "${script}")
  while(lines)
    foreach(line IN LISTS lines)
      string(REPLACE "${line}" "\n" script "${script}")
      string(REGEX MATCH "local (.*) = ([^\n]*)" line "${line}")
      string(REPLACE ", " ";" names "${CMAKE_MATCH_1}")
      string(REPLACE ", " ";" values "${CMAKE_MATCH_2}")
      foreach(name literal IN ZIP_LISTS names values)
        string(REGEX REPLACE "([^A-Za-z0-9_])${name}([^A-Za-z0-9_])" "\\1${literal}\\2" script "${script}")
      endforeach()
    endforeach()
    string(REGEX MATCHALL "\nlocal [A-Z_, ]+ = ${value}(, ${value})*\n" lines "${script}")
  endwhile()
  set(${variable} "${script}" PARENT_SCOPE)
endfunction()

# Joins Lua files into one script, and embeds it. Every new connection sends the script, so comments
# and indentation are left out; no Lua string may hold two hyphens in a row. NAME.lua is a copy of
# the result, in which to look up the line that an error names.
function(embed_lua name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(script "")
  foreach(file ${ARGN})
    file(READ ${file} text)
    string(APPEND script "${text}")
  endforeach()
  string(REGEX REPLACE " *--[^\n]*" "" script "${script}")
  inline_lua_constants(script)
  string(REGEX REPLACE "\n[ \n]+" "\n" script "${script}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${name}.lua "${script}")
  embed_text(${name} "${script}")
endfunction()

# libpenstock exports nothing of base, so each shared library has its own copy of this part.
add_library_objects(penstock-base-objects base/clock.c base/error.c base/siphash.c base/url.c
                    base/zone.c base/zone_rule.c)
set(base $<TARGET_OBJECTS:penstock-base-objects>)

file(GLOB library_sources CONFIGURE_DEPENDS limit/*.c core/*.c table/*.c table/*/*.c)
add_library_objects(penstock-objects ${library_sources})
set(objects $<TARGET_OBJECTS:penstock-objects> ${base})
add_library_pair(penstock SHARED ${objects} STATIC ${objects})

# Intel's Skylake family does not cache the decoding of a jump that crosses or ends at a 32-byte
# boundary, which costs a decision up to a tenth. gcc and clang spell the remedy differently.
check_c_compiler_flag(-Wa,-mbranches-within-32B-boundaries PENSTOCK_ASSEMBLER_ALIGNS_JUMPS)
check_c_compiler_flag(-mbranches-within-32B-boundaries PENSTOCK_COMPILER_ALIGNS_JUMPS)
if(PENSTOCK_COMPILER_ALIGNS_JUMPS AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  target_compile_options(penstock-objects PRIVATE -mbranches-within-32B-boundaries)
elseif(PENSTOCK_ASSEMBLER_ALIGNS_JUMPS)
  target_compile_options(penstock-objects PRIVATE -Wa,-mbranches-within-32B-boundaries)
endif()

if(PENSTOCK_REDIS OR PENSTOCK_RULES OR PENSTOCK_COMMAND)
  find_package(PkgConfig REQUIRED)
  pkg_check_modules(redis_libraries REQUIRED IMPORTED_TARGET GLOBAL hiredis openssl>=3)

  file(GLOB lua_algorithms CONFIGURE_DEPENDS redis/lua/algorithms/*.lua)
  embed_lua(pk_redis_script redis/lua/prelude.lua redis/lua/fast_path.lua redis/lua/record.lua
            redis/lua/algorithm.lua redis/lua/history.lua ${lua_algorithms} redis/lua/tasks.lua
            redis/lua/group.lua redis/lua/main.lua)
  embed_lua(pk_redis_sweep redis/lua/sweep.lua)
  embed_lua(pk_redis_topic redis/lua/topic.lua)
  embed_lua(pk_redis_stream redis/lua/stream.lua)
  embed_lua(pk_redis_probe redis/lua/probe.lua)
  embed_lua(pk_redis_heartbeat redis/lua/heartbeat.lua)

  file(GLOB redis_sources CONFIGURE_DEPENDS redis/*.c redis/*/*.c)
  add_library_objects(penstock-redis-objects ${redis_sources} ${CMAKE_CURRENT_BINARY_DIR}/pk_redis_script.c
                   ${CMAKE_CURRENT_BINARY_DIR}/pk_redis_probe.c
                   ${CMAKE_CURRENT_BINARY_DIR}/pk_redis_heartbeat.c
                      ${CMAKE_CURRENT_BINARY_DIR}/pk_redis_sweep.c
                      ${CMAKE_CURRENT_BINARY_DIR}/pk_redis_stream.c
                      ${CMAKE_CURRENT_BINARY_DIR}/pk_redis_topic.c)
  set(objects $<TARGET_OBJECTS:penstock-redis-objects>)
  add_library_pair(penstock-redis SHARED ${objects} ${base} STATIC ${objects})
  target_link_libraries(penstock-redis-objects PRIVATE PkgConfig::redis_libraries)
  target_link_libraries(penstock-redis PUBLIC penstock PRIVATE ${redis_libraries_LINK_LIBRARIES})
  target_link_libraries(penstock-redis-static PUBLIC penstock-static
                        PRIVATE ${redis_libraries_LINK_LIBRARIES})
  # libpenstock exports none of its helpers, so the shared library has its own copies.
  target_sources(penstock-redis PRIVATE core/health.c core/on_error.c limit/algorithm.c
                                        limit/calendar.c)
  # A thread that resolves a name can outlive its store, so dlclose must leave the code in place.
  target_link_options(penstock-redis PRIVATE LINKER:-z,nodelete)
  set_target_properties(penstock-redis PROPERTIES C_VISIBILITY_PRESET hidden)
endif()

if(PENSTOCK_RULES OR PENSTOCK_COMMAND)
  pkg_check_modules(rules_libraries REQUIRED IMPORTED_TARGET GLOBAL yaml-0.1 libcrypto>=3)
  find_library(PENSTOCK_CSV_LIBRARY csv REQUIRED) # libcsv has no pkg-config file
  list(APPEND rules_libraries_LINK_LIBRARIES ${PENSTOCK_CSV_LIBRARY} m)
  target_link_libraries(PkgConfig::rules_libraries INTERFACE ${PENSTOCK_CSV_LIBRARY} m)
  file(GLOB rules_sources CONFIGURE_DEPENDS metering/*.c overload/*.c rules/*.c rules/*/*.c fleet/*.c)
  add_library_objects(penstock-rules-objects ${rules_sources} base/address.c base/arena.c
                      base/array.c base/base64.c base/hash_map.c base/key_map.c base/packing.c
                      base/string_table.c base/substrings.c base/text.c)
  if(CMAKE_C_FLAGS MATCHES "-fsanitize=[a-z,]*address")
    set_source_files_properties(base/arena.c PROPERTIES COMPILE_DEFINITIONS BLOCK_BYTES=0)
  endif()
  target_link_libraries(penstock-rules-objects PRIVATE PkgConfig::rules_libraries)
  target_compile_options(penstock-rules-objects PRIVATE -fno-lto)
  set(objects $<TARGET_OBJECTS:penstock-rules-objects>)

  # Its internal names have no prefix. So the static library is one object, in which they are local.
  add_custom_command(OUTPUT rules.o
    COMMAND ${CMAKE_LINKER} -r -o rules.o ${objects}
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=penstock_* rules.o
    DEPENDS penstock-rules-objects ${objects} COMMAND_EXPAND_LISTS VERBATIM)
  add_library_pair(penstock-rules SHARED ${objects} ${base} STATIC rules.o)
  add_library(penstock::rules ALIAS penstock-rules)
  # With $ORIGIN it finds libpenstock-redis, which a program need not name, under any prefix.
  set_target_properties(penstock-rules PROPERTIES EXPORT_NAME rules INSTALL_RPATH $ORIGIN)
  target_link_libraries(penstock-rules PUBLIC penstock
                        PRIVATE penstock-redis ${rules_libraries_LINK_LIBRARIES})
  target_link_libraries(penstock-rules-static PUBLIC penstock-redis-static
                        PRIVATE ${rules_libraries_LINK_LIBRARIES})
endif()

if(PENSTOCK_COMMAND)
  pkg_check_modules(command_libraries REQUIRED IMPORTED_TARGET GLOBAL jansson zlib libuv>=1.44
                    libnghttp2>=1.49 libprotobuf-c openssl>=3)
  pkg_check_modules(curl REQUIRED libcurl) # only for its headers; the command loads it on demand
  include(../cmake/llhttp.cmake)

  find_program(PENSTOCK_PROTOC protoc-c REQUIRED)
  set(messages ${CMAKE_CURRENT_BINARY_DIR}/messages)
  set(protos ${CMAKE_CURRENT_SOURCE_DIR}/server/envoy)
  file(MAKE_DIRECTORY ${messages})
  add_custom_command(OUTPUT ${messages}/ratelimit.pb-c.c ${messages}/health.pb-c.c
                     COMMAND ${PENSTOCK_PROTOC} -I${protos} --c_out=${messages} ratelimit.proto health.proto
                     DEPENDS ${protos}/ratelimit.proto ${protos}/health.proto VERBATIM)
  add_library(penstock-messages STATIC ${messages}/ratelimit.pb-c.c ${messages}/health.pb-c.c)
  target_include_directories(penstock-messages SYSTEM PUBLIC ${messages})
  target_compile_options(penstock-messages PRIVATE -w)
  target_link_libraries(penstock-messages PUBLIC PkgConfig::command_libraries)

  # All of the command but its front end, so that tests can link to it.
  file(GLOB_RECURSE command_sources CONFIGURE_DEPENDS json/*.c billing/*.c fleet/oncall/*.c server/*.c replay/*.c)
  embed(replay/page.css page_style)
  set(embedded page_style.c page_files.c)
  file(GLOB page_files CONFIGURE_DEPENDS server/page/*.html server/page/*.css server/page/*.js
       server/page/*.svg)
  set(declarations "")
  set(rows "")
  foreach(file ${page_files})
    get_filename_component(name ${file} NAME)
    string(MAKE_C_IDENTIFIER on_call_${name} array)
    embed(${file} ${array})
    list(APPEND embedded ${array}.c)
    string(APPEND declarations "extern const unsigned char ${array}[];\n")
    string(APPEND rows "    {\"/${name}\", ${array}},\n")
  endforeach()
  file(CONFIGURE OUTPUT page_files.c CONTENT "#include \"server/http/api.h\"
${declarations}const struct page_file page_files[] = {\n${rows}    {0}};\n")
  list(TRANSFORM embedded PREPEND ${CMAKE_CURRENT_BINARY_DIR}/)
  add_library(penstock-parts STATIC ${command_sources} base/timestamp.c
              $<TARGET_OBJECTS:penstock-rules-objects> ${embedded})
  target_include_directories(penstock-parts INTERFACE . PUBLIC ${curl_INCLUDE_DIRS})
  target_link_libraries(penstock-parts PUBLIC penstock-redis-static PkgConfig::rules_libraries
                        penstock-messages llhttp m ${CMAKE_DL_LIBS})

  file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.c)
  add_executable(penstock-command ${cli_sources})
  set_target_properties(penstock-command PROPERTIES OUTPUT_NAME penstock)
  target_link_libraries(penstock-command PRIVATE penstock-parts)
endif()
