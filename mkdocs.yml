# Zensical reads this. Run it through scripts/build_site.py, which makes the notebooks first.
site_name: mpgraph
site_description: Message passing on graphs, fused into Numba kernels

theme:
  font: false  # The reader's own fonts, so that a page asks no other server for anything.
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: lucide/sun, name: Switch to dark mode}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: lucide/moon, name: Switch to light mode}
  features:
    - content.code.copy
    - navigation.footer
    - toc.integrate  # One sidebar leaves room for lines of 100 characters.

# A change in these makes Zensical render the pages again.
watch:
  - docs/course/made
  - scripts

extra_css:
  - assets/site.css

markdown_extensions:
  - attr_list
  - pymdownx.arithmatex:
      generic: true
      inline_syntax: [dollar]
      block_syntax: [dollar]
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - site_markdown:Site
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
      - course/7-symmetry.md
      - course/8-depth.md
      - course/9-graph-classification.md
      - course/10-link-prediction.md
      - course/11-backpropagation.md
      - course/12-autograd.md
      - Solutions:
          - course/solutions/1-graphs.md
          - course/solutions/2-send-recv.md
          - course/solutions/3-gcn.md
          - course/solutions/4-cora.md
          - course/solutions/5-attention.md
          - course/solutions/6-engine.md
          - course/solutions/7-symmetry.md
          - course/solutions/8-depth.md
          - course/solutions/9-graph-classification.md
          - course/solutions/10-link-prediction.md
          - course/solutions/11-backpropagation.md
          - course/solutions/12-autograd.md
  - Writing layers:
      - gallery.md
      - semantics.md
      - looking.md
      - layers.md
      - graphs.md
      - sampling.md
      - typed-graphs.md
      - from-pgl.md
      - from-pyg.md
      - torch.md
  - Training:
      - training.md
      - distributed.md
      - examples.md
      - own-data.md
      - cli.md
  - Speed:
      - results.md
      - bench.md
      - kernels.md
  - Reference:
      - reference.md
      - limits.md
      - architecture.md
