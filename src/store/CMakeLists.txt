find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
pkg_check_modules(remote REQUIRED IMPORTED_TARGET expat libcurl)

patchfeed_layer(store USES base LINKS PkgConfig::remote OpenSSL::SSL OpenSSL::Crypto nlohmann_json::nlohmann_json)
