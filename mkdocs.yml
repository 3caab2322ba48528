# `build/venv/bin/mkdocs serve` shows the site. tools/lint builds it, and fails on a broken link or a page left out below.
site_name: patchfeed
site_dir: build/site
strict: true
theme:
  name: readthedocs
  navigation_depth: 3
hooks:
  - tools/mkdocs_hooks.py
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - index.md
  - Guides:
      - install.md
      - tutorial.md
      - from-dataloader.md
      - nnunet.md
      - monai.md
      - layouts.md
      - subjects.md
      - grids.md
      - buckets.md
      - stitching.md
      - gpu.md
      - bottleneck.md
      - deploy.md
      - failover.md
  - "Reference: the spec":
      - spec.md
      - sampling.md
      - targets.md
      - boxes.md
      - normalization.md
      - augmentation.md
      - resampling.md
      - ragged.md
      - tables.md
      - catalog.md
      - order.md
  - "Reference: files":
      - formats.md
      - meaning.md
      - dicom.md
      - tiff.md
      - slides.md
      - pictures.md
      - segy.md
      - polygons.md
      - outputs.md
  - "Reference: commands":
      - cli.md
      - init.md
      - check.md
      - preview.md
      - plan.md
      - top.md
      - arrays.md
  - "Reference: clients and daemon":
      - python.md
      - cpp.md
      - protocol.md
      - daemon.md
      - cache.md
      - access.md
      - monitoring.md
  - The project:
      - performance.md
      - scale.md
      - architecture.md
      - changelog.md
      - contributing.md
