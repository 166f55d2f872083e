find_package(libjpeg-turbo 2 CONFIG QUIET)
find_package(PNG QUIET)
# libexif has no CMake package.
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h)
find_library(EXIF_LIBRARY exif)
if(TARGET libjpeg-turbo::jpeg AND PNG_FOUND AND EXIF_INCLUDE_DIR AND EXIF_LIBRARY)
  tgraph_program(resnet
    SOURCES resnet/config.cpp resnet/folder.cpp resnet/image.cpp resnet/jpeg.cpp resnet/main.cpp
            resnet/orientation.cpp resnet/png.cpp resnet/run.cpp
    LINK examples_common CLI11::CLI11 libjpeg-turbo::jpeg PNG::PNG ${EXIF_LIBRARY})
  target_include_directories(resnet SYSTEM PRIVATE ${EXIF_INCLUDE_DIR})
  target_compile_options(resnet PRIVATE $<$<CONFIG:Release>:-O2>)
else()
  message(WARNING "The resnet example is left out: it needs libjpeg-turbo, libpng and libexif.")
endif()
set_source_files_properties(resnet/config.cpp resnet/folder.cpp resnet/main.cpp PROPERTIES COMPILE_OPTIONS -O0)
