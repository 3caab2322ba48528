patchfeed_layer(catalog
  SOURCES
    alignment.cc catalog.cc catalog_table.cc catalog_writer.cc csv.cc csv_header.cc csv_numbers.cc csv_rows.cc deal.cc
    discovery.cc look_log.cc mask_index.cc mask_scan.cc name_list.cc open_subjects.cc scan.cc selection.cc source.cc
    statistics.cc subject_opener.cc subject_table.cc table.cc table_folder.cc table_sharing.cc tally_index.cc
    viewpoint.cc
  USES formats kernels)
