# find_package(khumbu) gives these targets:
#   khumbu::khumbu, khumbu::static   the shared and the static library, for C and C++
#   khumbu::kokkos                   the shared library and Kokkos, for khumbu_kokkos.hpp; find Kokkos first
#   khumbu::fortran                  the module khumbu, if the project enables Fortran
#   khumbu::fortran_mpi              that and the module khumbu_mpi, if it has an MPI too
# Module files differ between compilers, so those are built in your project.
# It also gives khumbu_translate(TARGET [OPTION...]), which builds a target from the translations of its Fortran sources.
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

add_executable(khumbu::command IMPORTED GLOBAL)
set_target_properties(khumbu::command PROPERTIES IMPORTED_LOCATION "${_khumbu}/bin/khumbu")

function(khumbu_translate target)
  get_target_property(sources ${target} SOURCES)
  get_target_property(folder ${target} SOURCE_DIR)
  set(out "${CMAKE_CURRENT_BINARY_DIR}/${target}.khumbu")
  set(originals)
  set(translations)
  set(others)
  foreach(source IN LISTS sources)
    if(source MATCHES "\\.([fF](77|90|95|03|08|18)?|for|FOR|ftn|fpp)$")
      get_filename_component(original "${source}" ABSOLUTE BASE_DIR "${folder}")
      get_filename_component(name "${source}" NAME)
      list(APPEND originals "${original}")
      list(APPEND translations "${out}/${name}")
      foreach(property COMPILE_DEFINITIONS COMPILE_FLAGS COMPILE_OPTIONS Fortran_FORMAT Fortran_PREPROCESS INCLUDE_DIRECTORIES)
        get_source_file_property(value "${original}" ${property})
        if(NOT value STREQUAL "NOTFOUND")
          set_property(SOURCE "${out}/${name}" PROPERTY ${property} "${value}")
        endif()
      endforeach()
    else()
      list(APPEND others "${source}")
    endif()
  endforeach()
  # It runs in every build, since included files may have changed, and leaves alone the translations that have not.
  set(folders "$<TARGET_PROPERTY:${target},INCLUDE_DIRECTORIES>")
  add_custom_target(${target}_khumbu
    COMMAND khumbu::command translate --out "${out}" ${ARGN} "$<$<BOOL:${folders}>:-I$<JOIN:${folders},;-I>>" ${originals}
            > "${out}.txt"
    BYPRODUCTS ${translations} COMMAND_EXPAND_LISTS VERBATIM)
  add_dependencies(${target} ${target}_khumbu)
  set_property(TARGET ${target} PROPERTY SOURCES ${translations} ${others})
  set_property(TARGET ${target} APPEND PROPERTY LINK_LIBRARIES khumbu::khumbu)
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_LIBRARIES khumbu::khumbu)
endfunction()

if(TARGET Kokkos::kokkos)
  add_library(khumbu::kokkos INTERFACE IMPORTED GLOBAL)
  target_compile_features(khumbu::kokkos INTERFACE cxx_std_17)
  if(TARGET trilinos_kokkoscore AND Kokkos_INCLUDE_DIRS)
    # In Debian's Trilinos, Kokkos::kokkos names a folder of headers that does not exist.
    target_include_directories(khumbu::kokkos INTERFACE ${Kokkos_INCLUDE_DIRS})
    target_link_libraries(khumbu::kokkos INTERFACE khumbu::khumbu ${Kokkos_LIBRARIES})
  else()
    target_link_libraries(khumbu::kokkos INTERFACE khumbu::khumbu Kokkos::kokkos)
  endif()
endif()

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
