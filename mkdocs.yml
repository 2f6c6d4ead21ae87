# The manual, which `tablm serve` and `tablm build` put at manual/. Zensical reads this file.
site_name: tablm manual
use_directory_urls: false  # so that any static host can serve it
exclude_docs: _site/*.py
extra_css: [_site/style.css]
extra: { generator: false, homepage: index.html }

nav:
  - Start:
      - Contents: index.md
      - start.md
      - page.md
      - chat.md
      - prompt.md
      - lessons.md
      - glossary.md
  - Guides:
      - Run a model:
          - models.md
          - python.md
          - library.md
          - constraints.md
          - pictures.md
          - embeddings-and-reranking.md
          - drafts.md
      - Inspect and measure:
          - inside.md
          - lab.md
          - tuning.md
      - Train:
          - finetuning.md
          - training.md
          - training-data.md
          - ops.md
          - own-loop.md
          - leaving.md
      - Use it from your program:
          - javascript.md
          - api.md
          - embedding.md
  - Reference:
      - reference/models.md
      - reference/training.md
      - reference/networks.md
      - reference/lab.md
      - command-line.md
      - tokenizers.md
      - stored-formats.md
  - How it works:
      - architecture.md
      - kernels.md
      - gemma4.md
      - performance.md
      - correctness.md
      - development.md

theme:
  font: false  # The manual, like the page, asks no other site for anything.
  logo: icon.svg
  favicon: icon.svg
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - media: "(prefers-color-scheme)"
      toggle: { icon: lucide/sun-moon, name: Switch to light }
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
      accent: teal
      toggle: { icon: lucide/sun, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
      accent: teal
      toggle: { icon: lucide/moon, name: Follow the system }

markdown_extensions:
  - def_list
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: null
            extensions: [docs/_site/docstrings.py]
            filters: ["!^_"]
            heading_level: 2
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
