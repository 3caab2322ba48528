find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-pull)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

patchfeed_layer(server
  SOURCES
    access.cc activity.cc connections.cc daemon.cc hang_up.cc log.cc metrics.cc peer_reporter.cc probe.cc resources.cc
    ring_exchange.cc service.cc session.cc slots.cc stitch_plans.cc stuck_reads.cc tcp_listener.cc unix_listener.cc
  USES engine job_spec wire
  LINKS nlohmann_json::nlohmann_json OpenSSL::Crypto spdlog::spdlog PkgConfig::prometheus ${GRPC_REFLECTION})

add_executable(patchfeedd main.cc)
target_link_libraries(patchfeedd PRIVATE patchfeed_server CLI11::CLI11)
install(TARGETS patchfeedd)
