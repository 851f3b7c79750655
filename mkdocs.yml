site_name: keras-fglstm
site_description: Keras 3 layers and tools for irregular, mostly missing time series
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Use the dark theme}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Use the light theme}
extra_css: [styles/extra.css]
extra_javascript: [styles/tables.js]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: true
            extensions: [scripts/reference.py]
            show_source: false
            show_bases: false
            # Keras's hooks, and what only the library's own parts call on one another.
            filters:
              - "!^_"
              - "!^(call|build|compute_.*|(get|from)_config|inner_loop|on_epoch_end|enable_lora|.*_own_variables)$"
              - "!^(learn|read|follow|output_width|add_statistic|stream_.*|traits|origin|meet|guards_history)$"
              - "!^(filling|reads_times|advance|visible|flaws|zero_if_summed|needs_mask|rank|clip)$"
              - "!^(lists|takes|missing_codes|check_related|parent_ids|map_columns|identity|refit|values)$"
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
              returns_multiple_items: false
markdown_extensions:
  - l2m4m:LaTeX2MathMLExtension  # turns LaTeX into MathML, which browsers typeset with no script
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets
  - toc: {permalink: true}
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - install.md
  - Tutorials:
      - tutorials/first-model.md
      - tutorials/tables.md
      - tutorials/exports.md
      - tutorials/early-warning.md
      - tutorials/hand-over.md
      - tutorials/scikit-learn.md
      - tutorials/tuning.md
      - tutorials/explaining.md
      - tutorials/streaming.md
      - tutorials/mimic3.md
  - Guides:
      - training.md
      - layers.md
      - sizes.md
      - leaks.md
      - migrating.md
      - data.md
      - reading-tables.md
      - evaluation.md
      - alarms.md
      - ward.md
      - explaining.md
      - several-machines.md
  - Measurements:
      - results.md
      - speed.md
      - xmi-icu.md
  - Reference:
      - api/layers.md
      - api/data.md
      - api/models.md
      - api/evaluation.md
      - api/explain.md
  - About:
      - limits.md
      - departures.md
      - credits.md
      - architecture.md
      - Changelog: changelog.md
