site_name: jact
site_description: Activation functions for JAX, with their formulas, errors, edges and costs.
# The publishing workflow supplies the URL. Pages link to each other relatively.
site_url: !ENV [SITE_URL, ""]

theme:
  name: material
  # Web fonts and `repo_url` would each call another host.
  font: false
  logo: assets/logo.svg
  favicon: assets/logo.svg
  features:
    - content.code.copy
    - navigation.indexes
    - navigation.prune
    - navigation.sections
    - navigation.tabs
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: custom
      accent: custom
      toggle: { icon: material/weather-night, name: Switch to the dark theme }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: custom
      accent: custom
      toggle: { icon: material/weather-sunny, name: Switch to the light theme }

extra_css: [assets/site.css, assets/explorer/style.css]
extra_javascript:
  - { path: assets/overflow.js, type: module }
  - { path: assets/search.js, type: module }
  - { path: assets/sortable.js, type: module }

hooks: [tools/site/hook.py]

plugins:
  - search:
      separator: '[\s\-_.,:=()\[\]"]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            # Otherwise each line of a "Returns" section becomes an item of its own.
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            docstring_section_style: list
            extensions: [tools/site/api.py]
            heading_level: 3
            line_length: 78
            members: false
            merge_init_into_class: true
            separate_signature: true
            show_overloads: false
            show_bases: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - admonition
  - attr_list
  - md_in_html
  - tables
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.tabbed: { alternate_style: true }

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

# A page is listed under its own heading.
nav:
  - Home: index.md
  # The hook appends each family's pages.
  - Functions:
      - functions/index.md
  - explorer.md
  - Guides:
      - First steps:
          - guides/getting-started.md
          - guides/from-jax-nn.md
      - Building a model:
          - guides/output-layer.md
          - guides/initialisation.md
          - guides/learnable.md
          - guides/diagnostics.md
          - guides/reviving.md
          - guides/other-tools.md
      - Background:
          - guides/why-activations.md
          - guides/gradient-at-zero.md
          - guides/saturation.md
          - guides/dying-relu.md
          - guides/gelu.md
      - New functions:
          - guides/define.md
          - guides/testing.md
  - Reference:
      - api.md
      - performance.md
      - accuracy.md
      - conventions.md
  - Contributing:
      - guides/contributing.md
      - architecture.md
