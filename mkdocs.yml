site_name: keras-fglstm
site_description: Keras 3 layers and tools for irregular, mostly missing time series
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            filters: ["!^_", "!^(call|build|compute_.*|get_config|from_config|inner_loop|learn|read|output_width|add_statistic|stream_.*|on_epoch_end|lists|takes|missing_codes|traits|origin|meet|guards_history|filling|reads_times|advance|visible|flaws|zero_if_summed|enable_lora|.*_own_variables|needs_mask|rank|clip)$"]
            separate_signature: true
            merge_init_into_class: true
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets
  - toc: {permalink: true}
validation:
  anchors: warn
  omitted_files: warn
nav:
  - Overview: index.md
  - Install: install.md
  - Tutorials:
      - A first model: tutorials/first-model.md
      - Your own tables: tutorials/tables.md
      - Hospital exports: tutorials/exports.md
      - Early warning: tutorials/early-warning.md
      - Handing a model over: tutorials/hand-over.md
      - MIMIC-III: tutorials/mimic3.md
      - Tuning: tutorials/tuning.md
      - Explaining: tutorials/explaining.md
      - Streaming and export: tutorials/streaming.md
  - Guides:
      - Training and predicting: training.md
      - How the layers work: layers.md
      - Groups and sizes: sizes.md
      - Avoiding leaks: leaks.md
      - From LSTM or PyPOTS: migrating.md
      - Data: data.md
      - How tables are read: reading-tables.md
      - Evaluation: evaluation.md
      - Alarms: alarms.md
      - A ward: ward.md
      - Attribution: explaining.md
      - Several machines: several-machines.md
  - Figures:
      - Results: results.md
      - Speed: speed.md
      - The XMI-ICU study: xmi-icu.md
  - API:
      - Layers: api/layers.md
      - Data: api/data.md
      - Models and tuning: api/models.md
      - Evaluation: api/evaluation.md
      - Explaining and shipping: api/explain.md
  - About:
      - Limits: limits.md
      - Departures from the papers: departures.md
      - Credits: credits.md
      - Contributing: architecture.md
      - Changelog: changelog.md
