# `scripts/docs` builds the manual as a site.
site_name: gpukern
site_dir: build/site
use_directory_urls: false  # so that the site also works from a folder
strict: true
theme:
  name: readthedocs
  navigation_depth: 2
extra_css: [site.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions:
  - toc: {permalink: true}
nav:
  - Start:
      - index.md
      - install.md
      - tutorial.md
      - coming-from.md
  - Guides to jobs:
      - guides/terrain.md
      - guides/soil.md
      - guides/climate.md
      - guides/time-series.md
      - guides/boreholes.md
      - guides/beyond-memory.md
      - guides/kernel-sums.md
      - guides/gradients.md
  - Guides to tools:
      - guides/interpolators.md
      - guides/kriging.md
      - guides/held-out-error.md
      - guides/bad-samples.md
      - guides/decisions.md
      - guides/pictures.md
      - guides/smoothing.md
      - guides/machines.md
      - guides/custom-kernels.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/command-line.md
      - reference/defaults.md
      - reference/grids.md
      - reference/values.md
      - reference/covariates.md
      - reference/kriging.md
      - reference/geometry.md
      - reference/times.md
      - reference/kernels.md
      - reference/reading.md
      - reference/writing.md
      - reference/model-file.md
      - reference/store.md
      - reference/accuracy.md
      - reference/methods.md
      - reference/backends.md
      - reference/gpu.md
  - About:
      - performance.md
      - architecture.md
