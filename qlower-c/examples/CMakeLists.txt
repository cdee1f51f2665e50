# cmake -S . -B build -DCMAKE_PREFIX_PATH=FOLDER_OF_THE_LIBRARY && cmake --build build
cmake_minimum_required(VERSION 3.16)
project(classify C)

find_package(qlower 0.1 REQUIRED)

add_executable(classify classify.c)
target_link_libraries(classify PRIVATE qlower::static)

add_executable(classify-shared classify.c)
target_link_libraries(classify-shared PRIVATE qlower::shared)
