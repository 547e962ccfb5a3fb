# libonnxweld, its headers, and the package that find_package(onnxweld) reads.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(onnxweld SHARED)
add_library(onnxweld::onnxweld ALIAS onnxweld)
target_link_libraries(onnxweld PRIVATE $<BUILD_INTERFACE:onnxweld_engine>)
target_link_options(onnxweld PRIVATE LINKER:-Bsymbolic-functions)
target_compile_features(onnxweld PUBLIC cxx_std_20)
target_include_directories(onnxweld PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
set_target_properties(onnxweld PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/onnxweld)
write_basic_package_version_file(onnxweld-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(TARGETS onnxweld EXPORT onnxweld COMPONENT library)
install(DIRECTORY include/onnxweld TYPE INCLUDE COMPONENT library)
install(EXPORT onnxweld FILE onnxweld-config.cmake NAMESPACE onnxweld:: DESTINATION ${package_dir} COMPONENT library)
install(FILES ${PROJECT_BINARY_DIR}/onnxweld-config-version.cmake DESTINATION ${package_dir} COMPONENT library)
