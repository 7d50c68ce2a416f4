# cmake -S . -B build -DCMAKE_PREFIX_PATH=<where Tannin is installed> && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(layers CXX)

find_package(Tannin 0.1 REQUIRED)

add_executable(layers layers.cpp)
target_link_libraries(layers PRIVATE Tannin::tannin)

add_executable(layers_static layers.cpp)
target_link_libraries(layers_static PRIVATE Tannin::tannin_static)

set_target_properties(layers layers_static PROPERTIES CXX_STANDARD 17)
