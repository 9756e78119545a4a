# grappe_module(<folder under src/> [USES <modules>...] [HIDES <modules>...] [PUBLIC <libraries>...]
#               [PRIVATE <libraries>...] [SUBFOLDERS <names>...] [PROGRAM <name>])
#
# A module sees only the headers of the modules that it uses: each has an include root of its own
# in the build tree, with one link to each of its files. A dependency that points the wrong way
# therefore does not compile, also between the modules of one folder, such as cluster/. A module
# that it HIDES is used by its sources alone, and not passed on to its users.
function(grappe_module folder)
  cmake_parse_arguments(ARG "" "PROGRAM" "USES;HIDES;PUBLIC;PRIVATE;SUBFOLDERS" ${ARGN})
  string(REPLACE "/" "_" name ${folder})
  set(patterns ${PROJECT_SOURCE_DIR}/src/${folder}/*)
  foreach(subfolder ${ARG_SUBFOLDERS})
    list(APPEND patterns ${PROJECT_SOURCE_DIR}/src/${folder}/${subfolder}/*)
  endforeach()
  file(GLOB files CONFIGURE_DEPENDS LIST_DIRECTORIES false ${patterns})

  set(include_root ${PROJECT_BINARY_DIR}/include/${name})
  file(REMOVE_RECURSE ${include_root})
  foreach(file ${files})
    cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${PROJECT_SOURCE_DIR}/src OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH parent)
    file(MAKE_DIRECTORY ${include_root}/${parent})
    file(CREATE_LINK ${file} ${include_root}/${path} SYMBOLIC)
  endforeach()

  list(FILTER files INCLUDE REGEX "[.](cc|cu)$")
  list(TRANSFORM ARG_USES PREPEND grappe_)
  list(TRANSFORM ARG_HIDES PREPEND grappe_)
  if(ARG_PROGRAM)
    add_executable(grappe_${name} ${files})
    set_target_properties(grappe_${name} PROPERTIES OUTPUT_NAME ${ARG_PROGRAM})
  else()
    add_library(grappe_${name} STATIC ${files})
  endif()
  target_include_directories(grappe_${name} PUBLIC ${include_root})
  target_link_libraries(grappe_${name}
    PUBLIC ${ARG_USES} ${ARG_PUBLIC} PRIVATE ${ARG_HIDES} ${ARG_PRIVATE})
endfunction()
