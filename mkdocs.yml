site_name: torchops
site_description: Fast, exact custom autograd ops for PyTorch
site_dir: build/site
use_directory_urls: false # so that the site opens from a folder; only search needs `mkdocs serve`
strict: true
hooks: [docs/site/repository.py, docs/site/api.py, docs/site/formulas.py]
watch: [README.md, CHANGELOG.md, torchops]
exclude_docs: "*.py\n__pycache__/"
not_in_nav: "/benchmarks/\n/repository/"

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - install.md
  - Call the six core ops:
      - functions.md
      - beam.md
      - subtensor.md
      - lstm.md
      - ctc.md
      - fft.md
      - conv3d.md
  - Speed up a command or a model:
      - guides/scans.md
      - run.md
      - guides/speed_up.md
      - accelerate.md
      - fusion.md
      - guides/not_faster.md
  - Recognise speech or handwriting:
      - guides/recogniser.md
      - decode.md
      - align.md
  - Call other ops:
      - volume_layers.md
      - skip_align.md
      - histogram.md
      - lif.md
      - fractional_pool.md
      - limb_darkening.md
  - Write an op:
      - guides/own_op.md
      - tools.md
  - migration.md
  - Reference:
      - guarantees.md
      - reference/routing.md
      - explain.md
      - reference/apply.md
      - reference/decoder.md
      - reference/native_op.md
      - reference/kernels.md
      - cuda.md
      - api/torchops.md
      - api/torchops.nn.md
      - api/torchops.text.md
      - api/torchops.functions.md
      - api/torchops.reference.md
  - benchmarks.md
  - development.md
  - Changelog: changelog.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex: { generic: true, tex_inline_wrap: ["", ""], tex_block_wrap: ["", ""] }
  - toc: { permalink: true, toc_depth: 2 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # reads the source, so the site needs no build
            filters: ["!^_", "^__(call|init|version)__$", "!^extra_repr$"]
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_signature_annotations: true
            show_source: false
            show_root_heading: true
            heading_level: 1
            line_length: 80
