# The documentation site, which `make docs` builds with Zensical.
site_name: cograph
site_description: Learn from irregularly sampled multivariate time series.
site_dir: build/site
use_directory_urls: false

# The site has the repository's layout, so a relative link works in both.
docs_dir: .
exclude_docs: |
  /*
  !/README.md
  !/CHANGELOG.md
  !/LICENSE
  !/docs/
  /docs/hooks/
  !/datasets/
  /datasets/*/
  !/examples/
  __pycache__/

theme:
  font: false # system fonts, so that pages load nothing from other hosts
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - search.highlight

nav:
  - Overview: README.md
  - User guide:
      - docs/your-data.md
      - docs/cross-validation.md
      - docs/regression.md
      - docs/early-warning.md
      - docs/survival.md
      - docs/forecasting.md
      - docs/imputation.md
      - docs/production.md
      - docs/export.md
      - docs/explanations.md
      - docs/model.md
      - docs/pyg.md
      - docs/scaling.md
      - docs/gpu.md
  - Reference:
      - docs/commands.md
      - docs/api.md
      - docs/reference/estimators.md
      - docs/reference/config.md
      - docs/reference/data.md
      - docs/reference/datasets.md
      - docs/reference/explain.md
      - docs/reference/graphs.md
      - docs/reference/nn.md
      - docs/reference/ops.md
  - Results:
      - docs/accuracy.md
      - docs/benchmarks.md
      - Data sets:
          - datasets/README.md
          - datasets/p12.md
          - datasets/p19.md
          - datasets/pam.md
          - datasets/dsa.md
          - datasets/suite.md
          - datasets/logs.md
          - datasets/skab.md
  - Development:
      - docs/architecture.md
      - CHANGELOG.md

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/hooks/griffe_extensions.py]
            docstring_style: google
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_", "!^(get_predictor|preprocessor_)$"]
            inherited_members: true
            line_length: 90
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            show_symbol_type_toc: true
