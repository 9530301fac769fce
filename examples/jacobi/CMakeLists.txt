cmake_minimum_required(VERSION 3.18)
project(jacobi C CXX)

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
  enable_language(Fortran)
endif()

find_package(MPI REQUIRED)
find_package(khumbu REQUIRED)

add_executable(jacobi jacobi.cpp)
target_compile_features(jacobi PRIVATE cxx_std_20)
target_link_libraries(jacobi PRIVATE khumbu::khumbu MPI::MPI_CXX)

if(CMAKE_Fortran_COMPILER)
  find_package(OpenMP REQUIRED COMPONENTS Fortran)
  add_executable(jacobi_fortran jacobi.f90)
  target_link_libraries(jacobi_fortran PRIVATE khumbu::fortran_mpi OpenMP::OpenMP_Fortran)
endif()

option(JACOBI_CUDA "Build the CUDA version too" OFF)
if(JACOBI_CUDA)
  enable_language(CUDA)
  add_executable(jacobi_cuda jacobi.cu)
  target_compile_features(jacobi_cuda PRIVATE cuda_std_17)
  target_link_libraries(jacobi_cuda PRIVATE khumbu::khumbu MPI::MPI_CXX)
endif()
