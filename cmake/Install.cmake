# The program looks for its plugins in its own folder, so all lie in lib/grappe, and bin has a link.
# Nothing holds the prefix, so the tree can be moved.

set(own_folder lib/grappe)
foreach(target grappe_cli grappe_parquet_plugin grappe_cuda_plugin)
  if(TARGET ${target})
    # Also in the build tree. CMake would pad the path with empty entries, which mean the working folder.
    set_target_properties(${target} PROPERTIES
      INSTALL_RPATH $ORIGIN INSTALL_RPATH_USE_LINK_PATH ON BUILD_WITH_INSTALL_RPATH ON)
    install(TARGETS ${target} DESTINATION ${own_folder})
  endif()
endforeach()
install(PROGRAMS ${GRAPPE_ARROW_LIBRARIES} DESTINATION ${own_folder})
# RPATH rather than RUNPATH, since it also serves the libraries' own needs in the archive.
target_link_options(grappe_cli PRIVATE -Wl,--disable-new-dtags)

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/link)
file(CREATE_LINK ../${own_folder}/grappe ${PROJECT_BINARY_DIR}/link/grappe SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/link/grappe DESTINATION bin)

install(FILES deploy/completion/grappe.bash DESTINATION share/bash-completion/completions RENAME grappe)
install(FILES deploy/completion/_grappe DESTINATION share/zsh/site-functions)
install(FILES README.md CHANGELOG.md LICENSE DESTINATION share/doc/grappe)
install(FILES LICENSE DESTINATION share/doc/grappe RENAME copyright)
install(DIRECTORY docs examples deploy DESTINATION share/doc/grappe USE_SOURCE_PERMISSIONS
  PATTERN runs EXCLUDE PATTERN __pycache__ EXCLUDE PATTERN completion EXCLUDE)
if(GRAPPE_ARROW_LIBRARIES)
  file(GLOB_RECURSE notices ${GRAPPE_PYARROW}/../pyarrow-*.dist-info/*.txt)
  list(FILTER notices INCLUDE REGEX "LICENSE|NOTICE")
  install(FILES ${notices} DESTINATION share/doc/grappe/licences/arrow)
endif()
