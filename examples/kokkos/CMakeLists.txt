cmake_minimum_required(VERSION 3.18)
project(heat CXX)
set(CMAKE_CXX_EXTENSIONS OFF)

find_package(MPI REQUIRED)
find_package(Kokkos REQUIRED)
find_package(khumbu REQUIRED)

foreach(loop plain tuned)
  add_executable(heat_${loop} ${loop}.cpp)
  target_link_libraries(heat_${loop} PRIVATE khumbu::kokkos MPI::MPI_CXX)
endforeach()
