# The libraries that lib/ is built on, with their oldest usable versions, as `core_libraries`.

pkg_check_modules(CORE_DEPS REQUIRED IMPORTED_TARGET jansson>=2.14 zlib>=1.2.11 libzip>=1.7
                  libxxhash>=0.8 libpcre2-8>=10.39 libpng>=1.6.37 libjpeg>=2.1 libwebp>=1.2
                  libwebpdemux>=1.2 libutf8proc>=2.5 libzstd>=1.4 liblz4>=1.9 libbrotlidec>=1.0
                  expat>=2.4)
find_package(GIF 5.2 REQUIRED)
find_library(SNAPPY_LIBRARY snappy REQUIRED) # not every build of it has a file for pkg-config
set(core_libraries PkgConfig::CORE_DEPS GIF::GIF ${SNAPPY_LIBRARY})
