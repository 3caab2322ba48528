patchfeed_layer(catalog
  SOURCES
    alignment.cc catalog.cc csv.cc deal.cc discovery.cc mask_index.cc mask_scan.cc scan.cc selection.cc source.cc statistics.cc
    subject_opener.cc tally_index.cc viewpoint.cc
  USES formats kernels)
target_sources(patchfeed_catalog PRIVATE csv_header.cc csv_numbers.cc csv_rows.cc)
