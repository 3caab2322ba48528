find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)

patchfeed_layer(server
  SOURCES daemon.cc job_from_spec.cc listener.cc log.cc ring_exchange.cc service.cc session.cc
    sizing.cc slots.cc spec_dataset.cc spec_sampler.cc spec_transforms.cc stitch_plans.cc
  USES pipeline wire
  LINKS spdlog::spdlog)

add_executable(patchfeedd main.cc)
target_link_libraries(patchfeedd PRIVATE patchfeed_server CLI11::CLI11)
install(TARGETS patchfeedd)
