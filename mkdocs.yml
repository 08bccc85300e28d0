site_name: RepairRL
site_description: Shields for reinforcement learning that repair themselves
site_dir: build/site
strict: true
# Plain links, so that the site also opens from the disk.
use_directory_urls: false

nav:
  - Home: index.md
  - Which shield?: choosing.md
  - Concepts: concepts.md
  - Tutorial: tutorial.md
  # A page under docs/ that is not listed here is added to the end of this section.
  - Guides:
      - language.md
      - learning.md
      - models.md
      - lookahead.md
      - risk.md
      - wrappers.md
      - training.md
      - live-repair.md
      - sensors.md
      - shields.md
      - export.md
      - repair.md
      - journal.md
      - traces.md
      - explain.md
      - verification.md
  - Experiments:
      - case-studies.md
      - experiments.md
      - results.md
  # tools/manual.py writes the pages of these two sections.
  - Examples: []
  - API reference: []
  - Internals:
      - architecture.md
      - solver.md
      - toolchain.md

validation:
  links:
    anchors: warn
    unrecognized_links: warn

theme:
  name: material
  # Web fonts would be fetched from the network.
  font: false
  icon:
    logo: material/shield-sync
  favicon: images/icon.svg
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      toggle: { icon: material/weather-night, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      toggle: { icon: material/weather-sunny, name: Switch to light }

extra_css: [style.css]

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

hooks: [tools/manual.py]
watch: [repairrl, examples]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { warn_missing_types: false, returns_named_value: false, returns_multiple_items: false }
            docstring_section_style: list
            extensions: ["tools/manual.py:LiteralDefaults"]
            inherited_members: true
            filters: ["!^_", "!^(STATE|strategy)$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_symbol_type_heading: true
