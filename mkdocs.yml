site_name: mpgraph
site_description: Message passing on graphs, fused into Numba kernels

theme:
  name: readthedocs
  highlightjs: false  # Pygments colours the code at build time, so the site works offline.
  navigation_depth: 3

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

validation:
  omitted_files: warn
  anchors: warn

nav:
  - index.md
  - Course:
      - course/index.md
      - course/1-graphs.md
      - course/2-send-recv.md
      - course/3-gcn.md
      - course/4-cora.md
      - course/5-attention.md
      - course/6-engine.md
  - Writing layers:
      - gallery.md
      - semantics.md
      - looking.md
      - layers.md
      - graphs.md
      - sampling.md
      - typed-graphs.md
      - from-pgl.md
      - torch.md
  - Training:
      - training.md
      - own-data.md
      - cli.md
  - Speed:
      - results.md
      - bench.md
  - Reference:
      - reference.md
      - limits.md
      - architecture.md
