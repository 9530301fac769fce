cmake_minimum_required(VERSION 3.18)
project(heat C CXX)

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
endif()

find_package(MPI REQUIRED)
find_package(khumbu REQUIRED)

add_executable(heat heat.cpp)
target_link_libraries(heat PRIVATE khumbu::khumbu MPI::MPI_CXX)

if(CMAKE_Fortran_COMPILER)
  add_executable(heat_fortran heat.f90)
  target_link_libraries(heat_fortran PRIVATE khumbu::fortran_mpi)
endif()
