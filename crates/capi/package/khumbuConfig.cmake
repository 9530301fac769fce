# find_package(khumbu) gives these targets:
#   khumbu::khumbu, khumbu::static   the shared and the static library, for C and C++
#   khumbu::fortran                  the module khumbu, if the project enables Fortran
#   khumbu::fortran_mpi              that and the module khumbu_mpi, if it has an MPI too
# Module files differ between compilers, so those are built in your project.
if(TARGET khumbu::khumbu)
  return()
endif()
get_filename_component(_khumbu "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

add_library(khumbu::khumbu SHARED IMPORTED GLOBAL)
set_target_properties(khumbu::khumbu PROPERTIES
  IMPORTED_LOCATION "${_khumbu}/lib/libkhumbu.so.0"
  IMPORTED_SONAME libkhumbu.so.0
  INTERFACE_INCLUDE_DIRECTORIES "${_khumbu}/include")

add_library(khumbu::static STATIC IMPORTED GLOBAL)
set_target_properties(khumbu::static PROPERTIES
  IMPORTED_LOCATION "${_khumbu}/lib/libkhumbu.a"
  INTERFACE_INCLUDE_DIRECTORIES "${_khumbu}/include"
  INTERFACE_LINK_LIBRARIES "pthread;dl;m;rt;util")

if(CMAKE_Fortran_COMPILER_LOADED)
  function(_khumbu_modules name)
    list(TRANSFORM ARGN PREPEND "${_khumbu}/share/khumbu/")
    add_library(khumbu_${name} STATIC EXCLUDE_FROM_ALL ${ARGN})
    add_library(khumbu::${name} ALIAS khumbu_${name})
    set(modules "${CMAKE_CURRENT_BINARY_DIR}/khumbu_modules")
    set_target_properties(khumbu_${name} PROPERTIES Fortran_MODULE_DIRECTORY "${modules}" POSITION_INDEPENDENT_CODE ON)
    target_include_directories(khumbu_${name} PUBLIC "${modules}")
  endfunction()

  _khumbu_modules(fortran khumbu_bindings.f90 khumbu.f90)
  target_link_libraries(khumbu_fortran PUBLIC khumbu::khumbu)
  # Ops run beside each other, so their local arrays must not be static.
  target_compile_options(khumbu_fortran PUBLIC
    $<$<COMPILE_LANG_AND_ID:Fortran,GNU>:-frecursive>
    $<$<COMPILE_LANG_AND_ID:Fortran,Intel,IntelLLVM>:-recursive>
    $<$<COMPILE_LANG_AND_ID:Fortran,NVHPC,PGI>:-Mrecursive>)
  find_package(MPI QUIET COMPONENTS Fortran)
  if(TARGET MPI::MPI_Fortran)
    _khumbu_modules(fortran_mpi khumbu_mpi.f90)
    target_link_libraries(khumbu_fortran_mpi PUBLIC khumbu_fortran MPI::MPI_Fortran)
  endif()
endif()
unset(_khumbu)
