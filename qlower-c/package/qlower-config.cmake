# Defines the targets qlower::static and qlower::shared.
if(TARGET qlower::static)
  return()
endif()
get_filename_component(_qlower_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
string(REPLACE " " ";" _qlower_system "@SYSTEM_LIBRARIES@")
# The others are the Microsoft linker's choice of a C runtime, which is the project's to make.
list(FILTER _qlower_system EXCLUDE REGEX "^/")

add_library(qlower::static STATIC IMPORTED)
set_target_properties(qlower::static PROPERTIES
  IMPORTED_LOCATION "${_qlower_prefix}/@STATIC@"
  INTERFACE_INCLUDE_DIRECTORIES "${_qlower_prefix}/include"
  INTERFACE_LINK_LIBRARIES "${_qlower_system}")

add_library(qlower::shared SHARED IMPORTED)
set_target_properties(qlower::shared PROPERTIES
  IMPORTED_LOCATION "${_qlower_prefix}/@SHARED@"
  IMPORTED_IMPLIB "${_qlower_prefix}/@LINKED@"
  INTERFACE_INCLUDE_DIRECTORIES "${_qlower_prefix}/include")

unset(_qlower_prefix)
unset(_qlower_system)
