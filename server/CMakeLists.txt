find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(spdlog REQUIRED)
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-pull)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)

# What turns a spec into a stream. The CLI plans with it too.
patchfeed_layer(server
  SOURCES job_from_spec.cc spec_dataset.cc spec_parts.cc spec_sampler.cc spec_transforms.cc stitch_plans.cc
  USES engine wire)

add_executable(patchfeedd
  access.cc activity.cc connections.cc daemon.cc hang_up.cc log.cc main.cc metrics.cc peer_reporter.cc probe.cc
  resources.cc ring_exchange.cc service.cc session.cc slots.cc stuck_reads.cc tcp_listener.cc unix_listener.cc)
target_link_libraries(patchfeedd PRIVATE
  patchfeed_server CLI11::CLI11 nlohmann_json::nlohmann_json OpenSSL::Crypto spdlog::spdlog PkgConfig::prometheus
  ${GRPC_REFLECTION})
install(TARGETS patchfeedd)
